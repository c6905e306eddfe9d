"""Sends prompts to the server concurrently, within a cap on tokens."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import openai

from relcascade.config.llm import Llm, answer_limit
from relcascade.errors import UserError
from relcascade.llm.prompt import Messages, Prompt

Row = dict[str, Any]

# One pair may fail for its content. If this many in a row fail, the request itself is at fault.
_MAX_FAILURES_IN_A_ROW = 30
_REFUSALS = (400, 403, 413, 422)
_TEMPLATE_TOKENS = 32  # what a chat template may add around the messages
_BYTES_IN_A_TOKEN = 4
_KEPT_CHARACTERS = 500
REQUEST_ADVICE = (
    "Check llm.model. A model that reasons first, or that does not take max_tokens, temperature or logprobs, needs "
    "other fields in llm.request."
)
_ADVICE = {
    401: "Put a valid key in the environment variable that llm.api_key_env names.",
    404: "Check llm.model, and llm.base_url, which usually ends in /v1.",
    429: "Check the account's quota, or lower llm.concurrency.",
}


def _bytes(messages: Messages) -> int:
    return sum(len(message["content"].encode()) for message in messages)


def estimated_tokens(messages: Messages) -> int:
    return _bytes(messages) // _BYTES_IN_A_TOKEN + _TEMPLATE_TOKENS // 2


def _never_retry_an_empty_account(response: Any) -> None:
    """The client retries every 429 unless this header forbids it, but waiting does not refill a quota."""
    if response.status_code == 429 and b"insufficient_quota" in response.read():
        response.headers["x-should-retry"] = "false"


class Client:
    """`tokens` counts what all its calls have spent."""

    def __init__(self, llm: Llm) -> None:
        self._llm, self.tokens = llm, 0
        self._key = os.environ.get(llm.api_key_env, "").strip() if llm.api_key_env else None
        if self._key is not None and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise UserError("The environment variable that llm.api_key_env names holds no key. Set it to your key.")
        self._openai = openai.OpenAI(
            base_url=llm.base_url,
            api_key=self._key or "none",
            max_retries=llm.retries,
            timeout=llm.timeout_seconds,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_never_retry_an_empty_account]}),
        )

    def ask_all(self, prompt: Prompt, pairs: Iterable[Row], keep: Callable[[Row], None]) -> bool:
        """Calls `keep` with each answer as it arrives, from any thread. Returns False if it stopped at the cap.

        A pair that has `failed_before` is expected to fail again, so it is no sign of a faulty request.
        """
        running: dict[Future[Row], int] = {}
        failures = 0

        def settle() -> None:
            nonlocal failures
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                del running[future]
                row = future.result()
                self.tokens += row["tokens"]
                failures = failures + (not row.get("failed_before")) if row["reason"] else 0
                if failures >= _MAX_FAILURES_IN_A_ROW:
                    fault = f"{failures} requests in a row got no grade. The last answer was {row['answer']!r}."
                    raise UserError(f"{fault}\n{REQUEST_ADVICE}")

        def ask_and_keep(pair: Row, messages: Messages) -> Row:
            keep(row := pair | self._ask(prompt, messages))
            return row

        # On any error, leaving the pool waits for the requests under way, so that their answers are kept too.
        with ThreadPoolExecutor(self._llm.concurrency) as pool:
            for pair in pairs:
                messages = prompt.messages(pair["normalized_query"], pair["product_text"])
                # A token has at least one byte, so no request can spend more than this.
                most = _bytes(messages) + _TEMPLATE_TOKENS + answer_limit(prompt.request)
                while len(running) >= self._llm.concurrency or not self._fits(most + sum(running.values())):
                    if not running:
                        return False
                    settle()
                running[pool.submit(ask_and_keep, pair, messages)] = most
            while running:
                settle()
        return True

    def _fits(self, tokens: int) -> bool:
        return self.tokens + tokens <= self._llm.max_total_tokens

    def _ask(self, prompt: Prompt, messages: Any) -> Row:
        try:
            reply = self._openai.chat.completions.create(
                model=prompt.model, messages=messages, extra_body=prompt.request
            )
            choice = next(iter(reply.choices or ()), None)  # A content filter may leave out the choice or its message.
            answer = (choice and choice.message and choice.message.content) or ""
            tokens = (reply.usage and reply.usage.total_tokens) or estimated_tokens(messages)
            logprobs = choice and choice.logprobs and choice.logprobs.content
        except openai.APIStatusError as error:
            if error.status_code in _REFUSALS:
                return {"answer": self._safe(error.message), "reason": "refused", "tokens": 0}
            advice = _ADVICE.get(error.status_code, "Try again when the server is well.")
            raise UserError(f"The LLM server answered with an error. {self._safe(error.message)}\n{advice}") from None
        except openai.APIConnectionError as error:
            raise UserError(
                f"The LLM server at {self._llm.base_url} gave no answer: {error.message} "
                "Check that it runs, and check llm.base_url and llm.timeout_seconds."
            ) from None
        except (AttributeError, TypeError, ValueError):
            raise UserError(
                f"{self._llm.base_url} did not answer as an OpenAI-compatible API. {_ADVICE[404]}"
            ) from None
        row = {"answer": self._safe(answer), "tokens": tokens}
        if (grade := prompt.grade(answer)) is None:
            return row | {"reason": "not_a_grade"}
        first = logprobs[0].top_logprobs if logprobs else None
        alternatives = ((each.token, each.logprob) for each in first or () if each.logprob is not None)
        return row | {"reason": None, "grade": grade, "probabilities": prompt.probabilities(grade, alternatives)}

    def _safe(self, text: str) -> str:
        """Some servers repeat the key in an error."""
        return (text.replace(self._key, "***") if self._key else text)[:_KEPT_CHARACTERS]
