"""Other formats of a conversation, as OpenAI chat messages. `chat.conversations` chooses one.

anthropic  content blocks, which hold calls and results inside a message
responses  the items of OpenAI's Responses API
sharegpt   `from` and `value`, with tools, calls and results written into the text
"""
