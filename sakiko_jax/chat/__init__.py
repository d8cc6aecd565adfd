"""Messages and tools to tokens, and replies back to the actions that they take.

An *action* is the kind of reply that an agent gives, such as calling a tool or asking a question.
It is read either by scoring a short opening for each action, or by parsing a whole reply.

  messages     the one form of a message and of a tool, which is OpenAI's
  templates    those to token ids, and how the model writes a reply or a call
  sakiko_prompt  the part of that which an export ships: rendering with nothing lost
  candidates   the standard actions, and the opening that is scored for each
  openers      how likely a reply is to open a tool call
  calls        the tool calls in a reply, in each family's syntax
  actions      the action that a reply takes, read from its calls and its words
  questions    the parameters that a reply asks for
  parsers      the reply parsers that a config can name, and the user's own
  answers      the final answer in a reply, for grading

Whatever a user gives comes in through these:

  conversations  a record or a list of messages, in any format, as messages and tools
  formats/       Anthropic's blocks, the Responses API's items and ShareGPT's turns
  schemas        Anthropic's, MCP's and xLAM's descriptions of a tool
  sizes          the limits on one conversation
"""
