"""Applies a fix from `sakiko repair` to a transformers model. It needs only torch and safetensors.

    from sakiko_fix import attach

    with attach(model, "fix.safetensors", tokenizer) as fix:
        batch = tokenizer.pad({"input_ids": [fix.encode(messages, tools)]}, return_tensors="pt")
        output = model.generate(**batch, max_new_tokens=256, do_sample=False, repetition_penalty=1)
        print(fix.fired)

A fix is of one of four kinds, its *entrant*:

    prompt   ends the system prompt with a line, which `fix.encode` adds
    bias     adds a constant to the logit of the token that opens a tool call, as a reply's first
    force    where a gate fires, forces the reply's first tokens, or bans that opener as its first
    edit     where a gate fires, adds a vector to the activations, from the last prompt token on

A *gate* is two linear probes of the last prompt token, read during the prompt's own forward pass.
Only `generate` is changed. A plain `model(...)` does not say where its prompt ends, so it runs
without the fix, and warns. `sakiko export` copies this file as it is, beside sakiko_prompt.py, with
which `fix.encode` builds the prompts that were tested.
"""

import functools
import hashlib
import importlib.util
import json
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import safetensors
import torch
from torch import Tensor

FORMAT = 1
# The relative error that rounding may cause in a model's signature.
TOLERANCES = {"float32": 0.005, "float16": 0.03, "bfloat16": 0.1}
# Each of these runs other passes than one over the prompt and then one for each new token.
_UNSUPPORTED = (
    *("assistant_model", "assistant_early_exit", "prompt_lookup_num_tokens", "use_mtp"),
    *("prefill_chunk_size", "guidance_scale", "penalty_alpha", "dola_layers", "token_healing"),
    *("constraints", "force_words_ids", "num_beam_groups", "custom_generate", "inputs_embeds"),
)
# What families call the module whose output is at a site.
_MODULES = {
    "attn_out": ("self_attn", "linear_attn", "mamba", "conv", "mixer"),
    "mlp_out": ("shared_mlp", "mlp", "feed_forward", "mixer"),
    "resid_post": (),
}


def attach(model: Any, path: str | os.PathLike, tokenizer: Any = None) -> "AttachedFix":
    """Makes `model.generate` apply a fix, until a `with` block ends or `detach` is called.

    Args:
      model: The transformers model that the fix was tested on. One short pass checks that it is.
      path: The exported fix.safetensors.
      tokenizer: For `encode`, and to end a reply at its end token. Its chat template is checked.

    Returns:
      The fix, already attached. If it was not admitted, there is a warning.

    Raises:
      ValueError: If the model or template is another, or the model has a fix already.
    """
    with safetensors.safe_open(path, "pt") as file:
        settings = json.loads((file.metadata() or {}).get("sakiko_fix", "{}"))
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if settings.get("format") != FORMAT:
        raise ValueError(f"{path} is not a fix of format {FORMAT}. Run `sakiko export` again.")
    if hasattr(model, "sakiko_fix"):
        raise ValueError("This model has a fix already. Detach that one first.")
    audited = settings["model"]
    if difference := _difference(model, tokenizer, audited, tensors["signature"]):
        name = f"{audited['name'] or 'a local model'} at revision {audited['revision']}"
        raise ValueError(f"This fix is for another model, {name}: {difference}.")
    if settings["verdict"] != "ADMIT":
        message = f"This fix's verdict is {settings['verdict']}, so it is not a certified repair."
        warnings.warn(message, stacklevel=2)
    return AttachedFix(model, tokenizer, settings, tensors)


class AttachedFix:
    """A fix on a model, from `attach`. Several threads may call `generate` at once.

    Attributes:
      settings: The file's, such as "entrant", "verdict" and "remedies".
      fired: For each prompt of the latest `generate`, whether the fix acted on it.
    """

    def __init__(self, model: Any, tokenizer: Any, settings: dict, tensors: dict) -> None:
        self.settings, self._tensors, self._model = settings, tensors, model
        self.fired: list[bool] = []
        self._tokenizer, self._plain_generate = tokenizer, model.generate
        self._thread = threading.local()  # Its `call` is the `generate` that is under way.
        self._hooks = [model.register_forward_hook(self._after_pass)]
        if settings["remedies"]:  # Hooks run in this order, so a gate reads before the edit.
            self._hooks.append(_hook(model, settings["observe"], self._read))
        if settings["entrant"] == "edit":
            self._hooks.append(_hook(model, settings["inject"], self._add))
        added = {"generate": self._generate, "init_continuous_batching": _refuse_batching}
        self._shadowed = {name: vars(model).get(name) for name in [*added, "sakiko_fix"]}
        vars(model).update(added, sakiko_fix=self)

    def __enter__(self) -> "AttachedFix":
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def detach(self) -> None:
        """Leaves the model as it was before `attach`. A second call does nothing."""
        for hook in self._hooks:
            hook.remove()
        for name, earlier in self._shadowed.items():
            del vars(self._model)[name]
            if earlier is not None:
                setattr(self._model, name, earlier)
        self._hooks, self._shadowed = [], {}

    def encode(self, messages: Sequence[dict], tools: Sequence[dict] = ()) -> list[int]:
        """The token ids that the test would have given a conversation.

        Args:
          messages: In OpenAI's chat format. They get the run's system prompt if they have none,
            and a `prompt` fix's line.
          tools: OpenAI's schemas, bare or wrapped.

        Raises:
          ValueError: If `attach` had no tokenizer, or its template cannot show the conversation.
        """
        turns, offered = self._completed(messages, (), {}), [*map(_wrapped, tools)]
        if any("tools" in turn for turn in turns):
            raise ValueError("Give the tools as `tools`, as the test did, and not on a message.")
        return self._template.encode(turns, offered)

    def messages(self, messages: Sequence[dict], tools: Sequence[dict] = ()) -> list[dict]:
        """A conversation for `apply_chat_template`. Only `encode` always gives the tested prompt.

        It gets the run's system prompt if it has none, and a `prompt` fix's line. Whatever this
        model's template never shows (`tools`, earlier calls or the system role) is written as text.
        Nothing else is adapted or checked, and a control token in a user's text stays one.
        """
        rendering = self.settings["model"]["rendering"]
        if adapted := rendering.get("adapted"):
            message = f"The test's prompts were adapted ({adapted}). Build yours with `fix.encode`."
            warnings.warn(message, stacklevel=2)
        return self._completed(messages, tools, rendering)

    @functools.cached_property
    def _template(self) -> Any:
        if self._tokenizer is None:
            raise ValueError("`encode` needs the tokenizer. Pass it to `attach`.")
        path = os.path.join(os.path.dirname(__file__), "sakiko_prompt.py")
        spec: Any = importlib.util.spec_from_file_location("sakiko_prompt", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.Template(self._tokenizer)

    def _completed(self, messages: Sequence[dict], tools: Sequence[dict], rendering: dict) -> list:
        turns = [*map(_tidied, messages)]
        system = {"role": "system", "content": self.settings["system"]}
        system = turns.pop(0) if turns[0]["role"] == "system" else system
        parts = [system["content"], self.settings["line"]]
        if tools and (listing := rendering.get("tools", "template")) != "template":
            parts.append(listing.format(tools="\n".join(map(_as_json, tools))))
        if (form := rendering.get("calls", "template")) != "template":
            for i, turn in enumerate(turns):
                if calls := [form.format(call=_as_json(c)) for c in turn.get("tool_calls") or ()]:
                    content = "\n".join(filter(None, [turn.get("content"), *calls]))
                    turns[i] = {"role": turn["role"], "content": content}
        if not (text := "\n\n".join(filter(None, parts))):
            return [system] * (len(messages) - len(turns)) + turns
        if rendering.get("system", "template") != "template" and turns[0]["role"] == "user":
            return [turns[0] | {"content": f"{text}\n\n{turns[0]['content']}"}, *turns[1:]]
        return [system | {"content": text}, *turns]

    def _generate(
        self,
        inputs: Tensor | None = None,
        generation_config: Any = None,
        logits_processor: Sequence | None = None,
        stopping_criteria: Any = None,
        **options: Any,
    ) -> Any:
        given: dict[str, Any] = {}
        for config in filter(None, [self._model.generation_config, generation_config]):
            given |= {name: value for name, value in vars(config).items() if value is not None}
        given |= options
        end, ends = getattr(self._tokenizer, "eos_token_id", None), given.get("eos_token_id", [])
        if end is not None and "eos_token_id" not in options:  # The test stopped there too.
            options["eos_token_id"] = [*torch.tensor(ends).flatten().tolist(), end]
        cache = options.get("cache", options.get("past_key_values"))
        ids, mask = options.get("input_ids", inputs), options.get("attention_mask")
        if ids is None:
            raise ValueError("A fix needs a prompt: pass input_ids to `generate`.")
        _check_call(given, cache, ids, mask)
        _check_recurrence(self._model, given, mask)
        length = (ids if mask is None else mask).shape[1]
        if length > ids.shape[1] and (self.settings["line"] or hasattr(cache, "edited_from")):
            raise ValueError("With this fix and a cache, pass the whole conversation's input_ids.")
        if self.settings["line"]:
            self._check_line(ids.tolist())
        _forget_edits(cache)
        self.fired = [not self.settings["remedies"]] * len(ids)
        self._thread.call = call = _Call(self.settings, len(ids), length)
        try:
            # Processors that are passed in run before sampling's temperature, top-k and top-p.
            processors = [call, *(logits_processor or ())]
            arguments = inputs, generation_config, processors, stopping_criteria
            return self._plain_generate(*arguments, **options)
        finally:
            del self._thread.call

    def _check_line(self, prompts: list[list[int]]) -> None:
        line, tokens = self.settings["line"], self.settings["line_tokens"]
        # The line's first and last tokens may merge with the text around them.
        margin = (len(tokens) > 2) + (len(tokens) > 7)
        core = tokens[margin : len(tokens) - margin]
        for row, ids in enumerate(prompts):
            if any(ids[i : i + len(core)] == core for i in range(len(ids))):
                continue
            if self._tokenizer is None or line not in self._tokenizer.decode(ids):
                raise ValueError(
                    f"This fix is a line in the system prompt, and prompt {row} lacks it: "
                    f"{line!r}. Build each prompt with `fix.encode(messages, tools)`."
                )

    def _read(self, hidden: Tensor) -> Tensor:
        """Lets the gates choose each row's remedy from `hidden`, `[rows, tokens, D]`."""
        if (call := getattr(self._thread, "call", None)) is None or call.written:
            return hidden
        copies = len(hidden) // call.prompts  # Beams and samples of one prompt are neighbours.
        last, tensors = hidden[::copies, -1].cpu().double(), self._tensors
        need, miss = (
            torch.sigmoid(last @ tensors[f"{probe}_weights"].T + tensors[f"{probe}_biases"])
            for probe in ("need", "miss")
        )
        fires = (need >= self.settings["threshold"]) & (miss >= self.settings["min_miss"])
        chosen = torch.where(fires.any(1), torch.where(fires, need, -1).argmax(1), -1)
        self.fired, chosen = (chosen >= 0).tolist(), chosen.repeat_interleave(copies)
        call.remedies = {row: i for row, i in enumerate(chosen.tolist()) if i >= 0}
        if call.remedies and self.settings["entrant"] == "edit":
            vectors = self.settings["dose"] * tensors["vectors"][chosen]
            call.shift = torch.where(chosen[:, None] >= 0, vectors, 0)[:, None]
        return hidden

    def _add(self, hidden: Tensor) -> Tensor:
        """Adds each row's vector to `hidden`, `[rows, tokens, D]`."""
        if (call := getattr(self._thread, "call", None)) is None or call.shift is None:
            return hidden
        # The last prompt token and the reply so far. With a cache, only the newest is here.
        start, edited = -1 - call.written, hidden.clone()
        call.shift = call.shift.to(hidden.device)
        edited[:, start:] = hidden[:, start:] + call.shift
        return edited

    def _after_pass(self, model: Any, inputs: Any, output: Any) -> None:
        if (call := getattr(self._thread, "call", None)) is None:
            warnings.warn("A fix acts only in `model.generate`, not in this pass.", stacklevel=1)
        elif call.shift is not None:
            cache = output.get("cache") if "cache" in output else output.get("past_key_values")
            if cache is not None:
                cache.edited_from = call.length - 1


class _Call:
    """The state of one `generate`, and its logits processor."""

    def __init__(self, settings: dict, prompts: int, length: int) -> None:
        self.settings, self.prompts, self.length = settings, prompts, length
        self.written = 0  # How many tokens each reply has so far.
        self.remedies: dict[int, int] = {}  # The index of each fired row's.
        self.shift: Tensor | None = None  # What an edit adds, `[rows, 1, D]`.

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        settings, step = self.settings, self.written
        self.written += 1
        if settings["entrant"] == "bias" and step == 0:
            scores = scores.clone()
            scores[:, settings["opener"]] += settings["bias"]
        elif settings["entrant"] == "force" and self.remedies:
            scores = scores.clone()
            for row, remedy in self.remedies.items():
                if step < len(opening := settings["remedies"][remedy]["opening"]):
                    scores[row] = -torch.inf
                    scores[row, opening[step]] = 0
                elif step == 0:
                    scores[row, settings["opener"]] = -torch.inf
        return scores


def _hook(model: Any, point: tuple[str, int], change: Callable[[Tensor], Tensor]) -> Any:
    """Passes the activations at one site of one block through `change`. Returns the handle."""
    site, layer = point
    block = model.get_decoder().layers[layer]
    # Gemma 4's experts and its shared MLP are summed just before this norm.
    sums = site == "mlp_out" and getattr(block, "enable_moe_block", False)
    if sums or site == "resid_pre":
        module = block.post_feedforward_layernorm if sums else block
        return module.register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))
    if site == "mlp_out" and getattr(block, "has_experts", False):  # No module holds Granite's sum.

        def change_sum(_: Any, args: tuple, shared: Tensor) -> Tensor:
            whole = shared + block.block_sparse_moe(args[0])
            return shared + (change(whole) - whole)

        return block.shared_mlp.register_forward_hook(change_sum)
    modules = (getattr(block, name, None) for name in _MODULES[site])
    module = next((module for module in modules if module is not None), block)
    return module.register_forward_hook(
        lambda _, __, out: (change(out[0]), *out[1:]) if isinstance(out, tuple) else change(out)
    )


def _difference(model: Any, tokenizer: Any, audited: dict, signature: Tensor) -> str:
    """How the model differs from the one that was tested; empty if it does not."""
    config = model.config.get_text_config()
    shape = config.num_hidden_layers, config.hidden_size, config.vocab_size
    if shape != (expected := (audited["layers"], audited["width"], audited["vocab"])):
        return f"its layers, width and vocabulary are {expected}, and this one's are {shape}"
    if tokenizer is not None and audited["template"]:
        template = tokenizer.get_chat_template(tools=[{}])
        if hashlib.sha256(template.encode()).hexdigest() != audited["template"]:
            return "this tokenizer has a different chat template"
    seen: list[Tensor] = []

    def keep(hidden: Tensor) -> Tensor:
        seen.append(hidden[0, -1].float().cpu())
        return hidden

    with _hook(model, ("resid_post", shape[0] - 1), keep), torch.no_grad():
        model(torch.tensor([audited["signature_tokens"]], device=model.device), use_cache=False)
    error = float((seen[0] - signature).norm() / signature.norm())
    most = max(TOLERANCES[audited["dtype"]], TOLERANCES.get(str(model.dtype).split(".")[1], 0))
    differs = f"this one's activations differ by {error:.1%}, and rounding explains {most:.1%}"
    return "" if error <= most else differs


def _check_call(given: dict, cache: Any, ids: Tensor, mask: Tensor | None) -> None:
    """Refuses a call of `generate` whose result would not be the fix that was tested."""
    for name in _UNSUPPORTED:
        idle = 1 if name in ("guidance_scale", "num_beam_groups") else 0
        if (value := given.get(name)) is not None and (torch.is_tensor(value) or value != idle):
            raise ValueError(f"A fix cannot be applied with `{name}`. Call `generate` without it.")
    kind = f"{given.get('cache_implementation')} {type(cache).__name__}".lower()
    if "paged" in kind:
        _refuse_batching()
    if "static" in kind and not given.get("disable_compile"):
        raise ValueError("A fix cannot be compiled. With a static cache, set disable_compile=True.")
    last, padding = (ids[:, -1], given.get("pad_token_id")) if mask is None else (mask[:, -1], 0)
    if padding in last.tolist():
        raise ValueError("A prompt ends in padding. Set tokenizer.padding_side = 'left'.")


def _check_recurrence(model: Any, given: dict, mask: Tensor | None) -> None:
    """Refuses a call in which transformers runs a recurrent layer unlike its own plain pass."""
    # Padding is zeroed before the projection, whose bias then gets through.
    if mask is not None and not mask.all():
        names = (name for name, _ in model.get_decoder().named_parameters())
        if any(name.endswith(".in_proj.bias") for name in names):
            raise ValueError(
                "In transformers, padding changes what this model writes, since its recurrent "
                "layers have biases. Pass one prompt at a time, or prompts of one length."
            )
    limits = tuple(getattr(model.config, "time_step_limit", None) or (0, torch.inf))
    if limits != (0, torch.inf) and given.get("use_cache", True):
        raise ValueError(
            f"This model has the time_step_limit {limits}, which transformers ignores when it "
            "decodes from a cache. Pass use_cache=False."
        )


def _forget_edits(cache: Any) -> None:
    """Drops an earlier turn's edited reply from its cache, since the test's history had no edit."""
    if hasattr(cache, "edited_from"):
        # Neither a sliding window nor a recurrent layer can be wound back.
        if any(cache.is_sliding) or any(getattr(cache, "is_linear", ())):
            cache.reset()
        elif (edited := int(cache.get_seq_length()) - cache.edited_from) > 0:
            cache.crop(-edited)
        del cache.edited_from


def _refuse_batching(*_: Any, **__: Any) -> None:
    raise ValueError("A fix cannot be applied with continuous batching. Use plain `generate`.")


def _tidied(message: dict) -> dict:
    """A message as OpenAI's API has it, in the form that chat templates take."""
    content = message.get("content") or message.get("refusal") or ""
    if not _is_plain(message):
        raise ValueError(
            "Give each message in OpenAI's present chat format, with text as its content and calls "
            f"under `tool_calls` with `arguments`. This one is not: {str(message)[:200]}"
        )
    text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
    tidy = {"role": message["role"].replace("developer", "system"), "content": text}
    tidy |= {key: message[key] for key in ("name", "tool_call_id", "tools") if message.get(key)}
    for call in message.get("tool_calls") or ():
        given = (function := call.get("function", call)).get("arguments") or {}
        arguments = json.loads(given) if isinstance(given, str) else given
        parsed = _wrapped({"name": function["name"], "arguments": arguments})
        tidy.setdefault("tool_calls", []).append(parsed | {k: call[k] for k in {"id"} & {*call}})
    return tidy


def _is_plain(message: dict) -> bool:
    """Whether `_tidied` reads a message as the test's fuller reader did."""
    role, content = message["role"], message.get("content")
    is_text = isinstance(content, str) or (content is None and role != "tool")
    if isinstance(content, list) and content:
        is_text = all(isinstance(part, dict) and {*part} - {"type"} == {"text"} for part in content)
    functions = [call.get("function", call) for call in message.get("tool_calls") or ()]
    return (
        is_text
        and role in ("system", "developer", "user", "assistant", "tool")
        and not message.get("function_call")
        and all("arguments" in function or {*function} == {"name"} for function in functions)
    )


def _wrapped(tool: dict) -> dict:
    """A tool, bare or not, in OpenAI's wrapper."""
    fields = {k: v for k, v in tool.get("function", tool).items() if k != "type"}
    if fields.keys() & {"input_schema", "inputSchema"}:
        raise ValueError(f"Give the tool {fields['name']!r} its schema as OpenAI's `parameters`.")
    return {"type": "function", "function": fields}


def _as_json(entry: dict) -> str:
    """A tool or a call, bare or in OpenAI's wrapper, as the text that stands for it in a prompt."""
    fields = {k: v for k, v in entry.get("function", entry).items() if k not in ("type", "id")}
    if "arguments" in fields:
        fields = {"name": fields["name"], "arguments": fields["arguments"]}
    return json.dumps(fields, ensure_ascii=False)
