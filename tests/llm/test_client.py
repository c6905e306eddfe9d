import threading

import pytest

from relcascade.errors import UserError
from relcascade.llm.client import Client
from relcascade.llm.prompt import Prompt
from tests.inbox import free_port
from tests.kit import make_settings
from tests.llm.stub import completion, error, serving


@pytest.fixture
def stub():
    with serving() as stub:
        yield stub


@pytest.fixture
def ask(stub):
    def run(count=1, kept=None, failed_before=False, **llm):
        settings = make_settings("/", llm={"base_url": stub.url, "model": "judge"} | llm)
        pairs = [
            {"normalized_query": "sofa", "product_text": str(number), "failed_before": failed_before}
            for number in range(count)
        ]
        kept = [] if kept is None else kept
        run.finished = Client(settings.llm).ask_all(Prompt(settings), pairs, kept.append)
        return sorted(kept, key=lambda row: int(row["product_text"]))

    return run


def test_one_token_is_asked_for_and_its_alternatives_are_kept(stub, ask):
    stub.reply = lambda request: completion("3", {"3": 0.6, "4": 0.2, "I": 0.2})
    (row,) = ask()
    assert (row["grade"], row["probabilities"]) == (3, pytest.approx([0, 0, 0, 0.75, 0.25]))
    assert stub.requests[0].items() >= {"model": "judge", "max_tokens": 1, "logprobs": True}.items()
    ask(request={"max_completion_tokens": 50})
    assert {"max_completion_tokens", "max_tokens", "logprobs"} & set(stub.requests[1]) == {"max_completion_tokens"}


def test_requests_run_at_once(stub, ask):
    meeting = threading.Barrier(4, timeout=20)
    stub.reply = lambda request: (meeting.wait(), completion("1"))[1]
    assert len(ask(8, concurrency=4, retries=0)) == 8


def test_a_busy_or_failing_server_is_retried_but_an_empty_account_is_not(stub, ask):
    replies = [error(429), error(503), completion("2")]
    stub.reply = lambda request: replies.pop(0)
    assert ask()[0]["grade"] == 2
    stub.requests.clear()
    stub.reply = lambda request: error(429, code="insufficient_quota")
    with pytest.raises(UserError, match="quota"):
        ask()
    assert len(stub.requests) == 1


def test_a_refusal_or_an_answer_that_is_no_grade_sets_only_its_pair_aside(stub, ask):
    chatty, empty = completion("Sure", {"Sure": 0.9, "4": 0.1}), (200, {"choices": []}, {})
    replies = [error(400, "filtered"), error(403), chatty, completion(None), empty, completion("1")]
    stub.reply = lambda request: replies[int(request["pair"]["product"])]
    assert [row["reason"] for row in ask(6)] == ["refused"] * 2 + ["not_a_grade"] * 3 + [None]


@pytest.mark.parametrize("reply", [error(400, "The logprobs are not supported"), completion("The")])
def test_a_request_that_never_gets_a_grade_stops_early(stub, ask, reply):
    stub.reply = lambda request: reply
    with pytest.raises(UserError, match=r"last answer was .*The.*\n.*llm\.request"):
        ask(1000)
    assert len(stub.requests) < 50
    assert len(ask(60, failed_before=True)) == 60


def test_the_cap_is_never_passed(stub, ask):
    rows = ask(100, max_total_tokens=3000)
    assert not ask.finished
    assert 2400 <= 100 * len(stub.requests) == sum(row["tokens"] for row in rows) <= 3000


def test_answers_under_way_are_kept_when_another_request_fails(stub, ask):
    stub.reply, kept = lambda request: error(401) if request["pair"]["product"] == "5" else completion("1"), []
    with pytest.raises(UserError, match="api_key_env"):
        ask(500, kept)
    assert 5 <= len(kept) == len(stub.requests) - 1 < 100


def test_only_the_named_key_is_sent_and_it_is_never_repeated(stub, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-providers-key")
    monkeypatch.setenv("OURS", "our-secret\n")
    ask()
    assert "another" not in stub.requests[0]["key"]
    stub.reply = lambda request: error(400, f"Bad {request['key']}")
    assert "Bad Bearer ***" in ask(api_key_env="OURS")[0]["answer"]
    stub.reply = lambda request: error(401, f"Bad {request['key']}")
    with pytest.raises(UserError, match=r"Bad Bearer \*\*\*"):
        ask(api_key_env="OURS")
    with pytest.raises(UserError, match="holds no key"):
        ask(api_key_env="NOT_SET")


def test_a_wrong_address_is_named(stub, ask):
    stub.reply = lambda request: (200, "<html>Welcome</html>", {})
    with pytest.raises(UserError, match="did not answer as an OpenAI-compatible API"):
        ask()
    with pytest.raises(UserError, match="gave no answer"):
        ask(base_url=f"http://127.0.0.1:{free_port()}/v1", retries=0)
