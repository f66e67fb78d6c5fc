"""A chat model in this process, held to the reply's schema as it decodes."""

import copy
from typing import Any

import llguidance.hf
import torch
from llguidance import LLMatcher
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from .. import hub, inference
from ..profile import ProposerSettings
from ..runtime.batcher import Batcher, Checkpoint
from .chat import Conversation, Message, Reply

# Long inputs are read in pieces, so that a cancellation is noticed between them.
PREFILL_TOKENS = 256
# Tokens far less likely than the best one are where a small model turns to nonsense.
MIN_RELATIVE_PROBABILITY = 0.1
COPY_PENALTY = 0.5
LONGEST_COPY = 6
CONTENT = "\0"


class LocalChat:
    def __init__(self, settings: ProposerSettings) -> None:
        self.model = hub.resolve(settings.model)
        self._network = inference.load_weights(AutoModelForCausalLM, self.model, settings)
        self._tokenizer = inference.load_processor(AutoTokenizer, self.model)
        self._vocabulary = llguidance.hf.from_tokenizer(
            self._tokenizer, self._network.config.get_text_config().vocab_size
        )
        # The chat template's own markup is special tokens; the same letters in a message are text.
        self._markup = copy.deepcopy(self._tokenizer.backend_tokenizer)
        self._text = copy.deepcopy(self._markup)
        self._text.encode_special_tokens = True
        self._preambles: dict[tuple[int, ...], Any] = {}
        self._batcher = Batcher[Conversation, Reply]("proposer", self._reply_all, max_batch=1)

    def count_tokens(self, messages: list[Message]) -> int:
        return sum(map(len, self._tokenize(messages)))

    async def reply(self, conversation: Conversation) -> Reply:
        return await self._batcher.submit(conversation)

    def _tokenize(self, messages: list[Message]) -> tuple[list[int], list[int]]:
        """The shared preamble, and the rest from the last message on."""
        blank = [{"role": message.role, "content": CONTENT} for message in messages]
        markup = self._tokenizer.apply_chat_template(
            blank, add_generation_prompt=True, tokenize=False, enable_thinking=False
        ).split(CONTENT)
        pieces = [self._markup.encode(markup[0], add_special_tokens=False).ids]
        for message, after in zip(messages, markup[1:], strict=True):
            pieces.append(self._text.encode(message.content, add_special_tokens=False).ids)
            pieces.append(self._markup.encode(after, add_special_tokens=False).ids)
        return [token for piece in pieces[:-2] for token in piece], pieces[-2] + pieces[-1]

    def _reply_all(self, conversations: list[Conversation], checkpoint: Checkpoint) -> list[Reply]:
        with torch.inference_mode():
            return [self._decode(conversation, checkpoint) for conversation in conversations]

    def _decode(self, conversation: Conversation, checkpoint: Checkpoint) -> Reply:
        preamble, unread = self._tokenize(conversation.messages)
        tokens_read = len(preamble) + len(unread)
        cache = self._after(preamble, checkpoint)
        matcher = self._matcher(conversation.reply_schema)
        generator = torch.Generator().manual_seed(conversation.seed)
        written: list[int] = []
        while not matcher.is_stopped() and len(written) < conversation.max_reply_tokens:
            # Where the schema leaves no choice, the model reads the tokens instead of writing them.
            tokens = matcher.compute_ff_tokens()
            if not tokens:
                logits = self._read(unread, cache, checkpoint)
                allowed = torch.frombuffer(
                    bytearray(matcher.compute_logit_bias()), dtype=torch.uint8
                )
                logits = logits.masked_fill(allowed == 0, -torch.inf)
                if conversation.temperature:
                    _discourage_repeats(logits, written)
                tokens, unread = [_sample(logits, conversation.temperature, generator)], []
            matcher.consume_tokens(tokens)
            written += tokens
            unread += tokens
        if matcher.is_error():
            raise RuntimeError(f"the reply's schema cannot be followed: {matcher.get_error()[:80]}")
        written = written[: conversation.max_reply_tokens]
        return Reply(self._vocabulary.decode_str(written), tokens_read + len(written))

    def _matcher(self, schema: dict[str, Any]) -> LLMatcher:
        grammar = LLMatcher.grammar_from_json_schema(
            schema, {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
        )
        return LLMatcher(self._vocabulary, grammar, log_level=0)

    def _after(self, preamble: list[int], checkpoint: Checkpoint) -> Any:
        """The model's state after a preamble. There are only as many as there are instructions."""
        key = tuple(preamble)
        if key not in self._preambles:
            cache = DynamicCache(config=self._network.config)
            self._read(preamble, cache, checkpoint)
            self._preambles[key] = cache
        return copy.deepcopy(self._preambles[key])

    def _read(self, tokens: list[int], cache: Any, checkpoint: Checkpoint) -> Tensor:
        for piece in torch.split(
            torch.tensor([tokens], device=self._network.device), PREFILL_TOKENS, 1
        ):
            checkpoint()
            logits: Tensor = self._network(piece, cache=cache, logits_to_keep=1).logits
        return logits[0, -1].float().cpu()


def _discourage_repeats(logits: Tensor, written: list[int]) -> None:
    """Lowers each token that would go on copying the reply so far, the more the longer the copy.

    Asked for five prompts, a small model otherwise writes one five times. The penalty is capped so
    that a token the model is sure of, such as the rest of a name, still wins.
    """
    penalties: dict[int, float] = {}
    for end in range(1, len(written)):
        length = 0
        while length < min(end, LONGEST_COPY) and written[end - 1 - length] == written[-1 - length]:
            length += 1
        penalties[written[end]] = max(penalties.get(written[end], 0), (length - 1) * COPY_PENALTY)
    logits[list(penalties)] -= torch.tensor(list(penalties.values()))


def _sample(logits: Tensor, temperature: float, generator: torch.Generator) -> int:
    if temperature == 0:
        return int(logits.argmax())
    weights = ((logits - logits.max()) / temperature).exp()
    weights[weights < MIN_RELATIVE_PROBABILITY] = 0
    return int(torch.multinomial(weights, 1, generator=generator))
