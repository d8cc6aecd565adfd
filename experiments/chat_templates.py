"""Do real chat templates lose anything of a history, and do their calls parse back?

    python experiments/chat_templates.py TEMPLATES DATA

TEMPLATES is a folder of .jinja files, and DATA has `bfcl/` and `when2call/`. Each template renders
the longest history of every conversation in BFCL_v4_multi_turn_base.json, twice: as it stands
before the last request, and as it stands after the results before that. It also renders When2Call's
300 test rows. No weights are needed.

The check is not the product's own. Each call gets one more argument, and each result and system
prompt a value, that occurs nowhere else; the prompt's tokens are decoded and searched for those,
for every request and for every tool's name. "As given" is the template with no adaptation.

Most publishers' tokenizers are gated, so SmolLM2's stands in, with the template's tags as tokens.
"""

import argparse
import copy
import json
import re
from pathlib import Path

import transformers

from sakiko_jax import InputError, parse_calls
from sakiko_jax.chat.messages import as_function_tool
from sakiko_jax.chat.templates import ChatTemplate, call_opener
from sakiko_jax.data.trajectories import read_trajectories

TAG = re.compile(r"<[|/\uff5c]?[\w▁]+[|\uff5c]?>|\[/?[A-Z_]{4,}\]")


def traced(messages: list[dict], tools: list[dict]) -> tuple[list[dict], list[dict], list[str]]:
    """The conversation with its traces and a system prompt, and all that its prompt must hold."""
    messages = [{"role": "system", "content": ""}, *copy.deepcopy(messages)]
    wanted = [tool["function"]["name"] for tool in tools]
    for i, message in enumerate(messages):
        if message["role"] in ("system", "tool"):
            message["content"] += f"trace-{i}-end"
        wanted.append(message["content"].strip())
        for j, call in enumerate(message.get("tool_calls", ())):
            call["function"]["arguments"]["trace"] = f"trace-{i}-{j}-end"
            wanted.append(f"trace-{i}-{j}-end")
    return messages, tools, wanted


def outcome(render: object, messages: list[dict], tools: list[dict], wanted: list[str]) -> str:
    """Whether `render` gives a conversation "whole", has "lost" a part, or has "refused" it."""
    try:
        text = render(messages, tools)
    except InputError:
        return "refused"
    return "whole" if all(part in text for part in wanted) else "lost"


def tally(render: object, rows: list[tuple]) -> str:
    """How many rows are whole, and how many are not, if any."""
    outcomes = [outcome(render, *row) for row in rows]
    faults = [f"{outcomes.count(kind)} {kind}" for kind in ("lost", "refused") if kind in outcomes]
    return ", ".join([str(outcomes.count("whole")), *faults])


def measure(path: Path, histories: list, requests: list, calls: list) -> list[str]:
    """One row of the table."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.chat_template = path.read_text()
    tokenizer.add_tokens(sorted(set(TAG.findall(tokenizer.chat_template))))
    if path.stem.startswith("lfm2"):  # Its tokenizer has these, even where its template does not.
        tokenizer.add_tokens(["<|tool_call_start|>", "<|tool_call_end|>"])
    chat = ChatTemplate(tokenizer)

    def adapted(messages: list[dict], tools: list[dict]) -> str:
        return chat.decode(chat.encode(messages, tools))

    parsed = sum(
        parse_calls(chat.decode(chat.tokenize(chat.call_text(**call))), tools) == [call]
        for call, tools in calls
    )
    opener = call_opener(chat.call_text, chat.tokenize).replace("|", "\\|").replace("\n", "\\n")
    counts = [tally(chat.render, histories), tally(adapted, histories), tally(adapted, requests)]
    return [path.stem, *counts, str(parsed), f"`{opener}`", chat.describe().get("adapted", "")]


def main() -> None:
    """Prints the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    histories, calls = [], []
    for trajectory in read_trajectories(args.data / "bfcl/BFCL_v4_multi_turn_base.json"):
        messages, tools = trajectory.turns[-1].context, trajectory.turns[-1].tools
        histories.append(traced(messages, tools))
        if messages[1:] and messages[-2]["role"] == "tool":
            histories.append(traced(messages[:-1], tools))
        calls += [(c["function"], tools) for m in messages for c in m.get("tool_calls", ())]
    requests = []
    for line in (args.data / "when2call/when2call_test_llm_judge.jsonl").read_text().splitlines():
        row = json.loads(line)
        tools = [as_function_tool(json.loads(tool)) for tool in row["tools"]]
        requests.append(traced([{"role": "user", "content": row["question"]}], tools))
    print(
        f"| Template | Whole as given, of {len(histories)} | Whole once adapted | When2Call, of "
        f"{len(requests)} | Calls read back, of {len(calls)} | Opener | Adapted |"
    )
    print("|---" * 7 + "|")
    for path in sorted(args.templates.glob("*.jinja")):
        print("|", " | ".join(measure(path, histories, requests, calls)), "|", flush=True)


if __name__ == "__main__":
    main()
