"""ProposerService."""

import asyncio

import grpc

from onbrief.rpc import limits
from onbrief.rpc.errors import OnbriefError, Reason
from onbrief.v1 import proposer_pb2_grpc
from onbrief.v1.common_pb2 import CallUsage
from onbrief.v1.proposer_pb2 import (
    DecomposeRequest,
    DecomposeResponse,
    RewriteRequest,
    RewriteResponse,
)

from ..profile import ProposerSettings
from ..runtime.batcher import on_model_thread
from ..runtime.service import ModelService
from . import decompose, rewrite
from .chat import ChatModel, Conversation, Message, Reply, record
from .checks import checks_for
from .local_chat import LocalChat


class Proposer(ModelService, proposer_pb2_grpc.ProposerServiceServicer):
    name = "proposer"
    api = "onbrief.v1.ProposerService"

    def __init__(self, settings: ProposerSettings) -> None:
        super().__init__(settings.capacity)
        self._settings = settings

    def register(self, server: grpc.aio.Server) -> None:
        proposer_pb2_grpc.add_ProposerServiceServicer_to_server(self, server)

    async def load(self) -> None:
        self._chat: ChatModel = await on_model_thread(lambda: LocalChat(self._settings))
        self.model = self._chat.model

    async def check(self) -> None:
        await self._chat.reply(Conversation([Message("user", "Hi")], record(), max_reply_tokens=1))

    async def Decompose(self, request: DecomposeRequest, context: object) -> DecomposeResponse:
        limits.require_text("the brief", request.brief)
        reply = await self._ask(decompose.conversation(request.brief), request.quote_only)
        response = DecomposeResponse(model=self.model, usage=CallUsage(llm_tokens=reply.tokens))
        if not request.quote_only:
            facts = decompose.facts_in(reply.text, request.brief)
            response.checks.extend(checks_for(facts, request.brief))
            phrases = dict.fromkeys(thing.phrase for thing in facts.things if not thing.absent)
            response.noun_phrases.extend(list(phrases)[: limits.MAX_CHECKS] or [request.brief])
        return response

    async def Rewrite(self, request: RewriteRequest, context: object) -> RewriteResponse:
        limits.require_text("the brief", request.brief)
        limits.require_range("count", request.count, 1, limits.MAX_REWRITES)
        limits.require_range("the history's length", len(request.history), 0, limits.MAX_REWRITES)
        limits.require_range("temperature", request.temperature, 0, 2)
        conversation = await asyncio.to_thread(
            rewrite.conversation, request, self._chat.count_tokens, self._settings
        )
        reply = await self._ask(conversation, request.quote_only)
        return RewriteResponse(
            prompts=rewrite.usable_prompts(reply.text, request, self._settings.keep_words),
            model=self.model,
            usage=CallUsage(llm_tokens=reply.tokens),
        )

    async def _ask(self, conversation: Conversation, quote_only: bool) -> Reply:
        most = self._chat.count_tokens(conversation.messages) + conversation.max_reply_tokens
        if most > self._settings.context_tokens:
            raise OnbriefError(
                Reason.TEXT_TOO_LONG,
                f"this brief needs {most} tokens and the proposer's context holds "
                f"{self._settings.context_tokens}; shorten it, or raise context_tokens",
            )
        return Reply("", most) if quote_only else await self._chat.reply(conversation)
