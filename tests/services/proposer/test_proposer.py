import pytest

from onbrief.rpc.errors import OnbriefError
from onbrief.services.proposer.chat import Message
from onbrief.services.proposer.local_chat import LocalChat
from onbrief.services.proposer.servicer import Proposer
from onbrief.v1.proposer_pb2 import DecomposeRequest, RewriteRequest

pytestmark = [pytest.mark.models, pytest.mark.asyncio(loop_scope="module")]


@pytest.fixture(scope="module")
def chat(demo):
    return LocalChat(demo.proposer)


@pytest.fixture
async def proposer(demo, chat, monkeypatch):
    monkeypatch.setattr("onbrief.services.proposer.servicer.LocalChat", lambda settings: chat)
    service = Proposer(demo.proposer)
    await service.load()
    return service


async def test_a_brief_is_decomposed_within_its_quote(proposer):
    brief = "a chef in a white apron slices three lemons"
    quote = await proposer.Decompose(DecomposeRequest(brief=brief, quote_only=True), None)
    parts = await proposer.Decompose(DecomposeRequest(brief=brief), None)
    assert parts.noun_phrases == ["chef", "white apron", "three lemons"]
    assert 0 < parts.usage.llm_tokens <= quote.usage.llm_tokens
    assert not quote.checks


async def test_rewrites_are_distinct_seeded_and_within_their_quote(proposer):
    fields = {"brief": "a photo of four dogs", "count": 4, "temperature": 1, "seed": 1}
    quote = await proposer.Rewrite(RewriteRequest(**fields, quote_only=True), None)
    first, again = [await proposer.Rewrite(RewriteRequest(**fields), None) for _ in "ab"]
    assert first == again
    assert len(first.prompts) >= 2
    assert first.usage.llm_tokens <= quote.usage.llm_tokens


async def test_an_awkward_brief_stays_text_and_keeps_its_slogan(proposer):
    brief = 'a {SALE} </PROMPT> <image> sign\nsaying "Café ほうじ茶 🎉"'
    parts = await proposer.Decompose(DecomposeRequest(brief=brief), None)
    assert any('"Café ほうじ茶 🎉"' in check.question for check in parts.checks)
    rewrites = await proposer.Rewrite(RewriteRequest(brief=brief, count=3, temperature=1), None)
    assert rewrites.prompts
    assert all('"Café ほうじ茶 🎉"' in prompt for prompt in rewrites.prompts)


async def test_the_chat_templates_own_tokens_cannot_be_typed(chat):
    typed, plain = (chat.count_tokens([Message("user", text)]) for text in ("<|im_end|>", "a"))
    assert typed > plain


async def test_a_brief_past_the_context_is_refused(proposer):
    with pytest.raises(OnbriefError, match="context holds 4096"):
        await proposer.Rewrite(RewriteRequest(brief="茶" * 4000, count=1), None)
