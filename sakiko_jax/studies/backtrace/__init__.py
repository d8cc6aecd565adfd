"""Does the skill that an agent cites change its answer?"""
