"""The part of a scripted model that turns text into tokens and back."""

import json


class ByteTokens:
    """Each byte is a token, and a call is a tag and its JSON."""

    def tokenize(self, text):
        return list(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()

    def call_text(self, name, arguments):
        return f"<tool_call> {json.dumps({'name': name, 'arguments': arguments})}"
