"""Messages and tools to tokens, and replies back to the actions that they take.

An *action* is the kind of reply that an agent gives, such as calling a tool or asking a question.
It is read either by scoring a short opening for each action, or by parsing a whole reply.

  messages     the one form of a message and of a tool, which is OpenAI's
  templates    those to token ids, through the model's chat template
  candidates   the standard actions, and the opening that is scored for each
  openers      how likely a reply is to open a tool call
  calls        the tool calls in a reply, in each family's syntax
  actions      the action that a reply takes, read from its calls and its words
  questions    the parameters that a reply asks for
  parsers      the reply parsers that a config can name, and the user's own
  answers      the final answer in a reply, for grading
"""
