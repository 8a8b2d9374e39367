"""The backbone alone, against a service that misbehaves as real ones do."""

import multiprocessing
import os
import time
import traceback
from email.utils import formatdate
from unittest.mock import ANY

import pytest
from chat_service import KEY, USAGE, Response, completion, cutting, error

from carbonbench.backbones import registry
from carbonbench.backbones.hosted import client, retries
from carbonbench.backbones.hosted.reply import Reply, read_reply
from carbonbench.backbones.hosted.settings import Service
from carbonbench.backbones.spec import Runtime
from carbonbench.core.errors import UserError
from carbonbench.families.prompts import Prompt, Template
from carbonbench.metering.ledger import Ledger

ASKED = [{"role": "user", "content": "refund"}]
NO_PENALTIES = {
    **{"repetition_penalty": 1, "repeat_penalty": 1},
    **{"frequency_penalty": 0, "presence_penalty": 0},
}
OLLAMA = {"system_fingerprint": "fp_ollama"}
HARMONY = "<|channel|>analysis<|message|>Or billing?\nNo."
OVER_THE_RATE = "Request too large for mock on tokens per minute (TPM): Limit 6000, Requested 10338"


def load(service, **settings):
    spec = registry.resolve_hosted(Service.model_validate(service.backbone | settings))
    return registry.load(spec, Runtime(), Ledger())


def no_message(reason):
    return Response({"choices": [{"finish_reason": reason, "index": 0}], "usage": USAGE})


def ask(service, **settings):
    return load(service, **settings).send(ASKED, 20, 0)


@pytest.fixture
def pauses(monkeypatch):
    """They pass on a clock of the test's own."""

    class Clock:
        slept = []  # noqa: RUF012
        sleep = slept.append
        monotonic = staticmethod(lambda: sum(Clock.slept))

    monkeypatch.setattr(retries, "time", Clock)
    return Clock.slept


def test_the_request_holds_what_the_study_says(service):
    assert ask(service).text == "billing"
    other = {"temperature": None, "limit_field": "max_completion_tokens"}
    ask(service, **other, extra={"reasoning_effort": "low"}, api=f"{service.url}/chat/completions")
    common = {"model": "mock", "messages": ASKED, **NO_PENALTIES}
    assert service.bodies == [
        common | {"max_tokens": 20, "temperature": 0},
        common | {"max_completion_tokens": 20, "reasoning_effort": "low"},
    ]
    assert service.paths == ["/v1/chat/completions"] * 2


@pytest.mark.parametrize(
    ("known", "refusal", "attempts"),
    [
        (NO_PENALTIES, None, 1),
        (["frequency_penalty"], lambda unknown: error(422, f"Unexpected fields: {unknown}"), 2),
        (["frequency_penalty"], lambda unknown: error(400, f"Unknown name {unknown[0]}"), 4),
        ([], lambda unknown: error(500, f"Upstream: {unknown}"), 2),
        ([], lambda _: error(400, "Penalty is not enabled for this model"), 2),
    ],
)
def test_each_penalty_that_a_service_knows_is_switched_off(service, known, refusal, attempts):
    def answer(body):
        unknown = [field for field in NO_PENALTIES if field in body and field not in known]
        return refusal(unknown) if unknown else completion("a")

    service.answer, model = answer, load(service, retries=0)
    assert [model.send(ASKED, 20, 0).text for _ in range(2)] == ["a", "a"]
    assert len(service.bodies) == attempts + 1, "it asks only once what is refused"
    assert service.bodies[-1].keys() & NO_PENALTIES == set(known)


def test_a_penalty_that_the_study_asks_for_is_never_dropped(service):
    service.answer = lambda _: error(400, "Unknown name repetition_penalty")
    with pytest.raises(UserError, match="Unknown name"):
        ask(service, extra={"repetition_penalty": 1.2})
    assert {body["repetition_penalty"] for body in service.bodies} == {1.2}


def chat(demonstrations, query="refund"):
    """To `cutting`, 20 tokens a demonstration, and 30 more."""
    template = Template("{input}", instruction="Choose one of these classes. " * 5)
    return Prompt(template, [("a " * 11, "b")] * demonstrations, []).turns(query, demonstrations)


@pytest.mark.parametrize(
    ("server", "whole", "cut"),
    [
        (cutting(4096), chat(202), chat(204)),
        (cutting(4096), chat(202), chat(202, "long " * 30)),
        (cutting(4096), chat(3), chat(360)),
        (cutting(4096, middle=True), chat(202), chat(204)),
        (cutting(4096), chat(0, "a " * 4000), chat(0, "a " * 4100)),
        (cutting(4096, written=500), chat(170), chat(180)),
        (cutting(256, **OLLAMA), chat(10), chat(12)),
    ],
)
def test_a_prompt_that_the_server_cuts_gives_no_reply(service, server, whole, cut):
    service.answer, seasoned = server, load(service)
    assert seasoned.send(whole, 600, 0).ending == "whole"
    for model in (seasoned, load(service)):
        with pytest.raises(UserError, match=r"cuts such a prompt.*OLLAMA_CONTEXT_LENGTH"):
            model.send(cut, 600, 0)


def refusing(response):
    return lambda body: response if "word word" in str(body) else cutting(10**6)(body)


@pytest.mark.parametrize(
    ("server", "demonstrations", "probes"),
    [
        (cutting(10**6), 20, 0),
        (cutting(10**6), 200, 1),
        (cutting(4096), 200, 3),
        (refusing(error(400, "", "context_length_exceeded")), 200, 1),
        (refusing(error(413, OVER_THE_RATE, "rate_limit_exceeded")), 200, 1),
        (lambda _: completion("a", usage={"prompt_tokens": 999, "total_tokens": 1000}), 200, 3),
    ],
)
def test_whole_prompts_cost_few_probes(service, server, demonstrations, probes):
    service.answer, model = server, load(service)
    for words in range(1, 9):
        model.send(chat(demonstrations, "a " * words), 20, 0)
    assert len(service.bodies) == 8 + probes


def test_a_forked_child_has_a_connection_of_its_own(service):
    service.keep_alive, model = True, load(service)
    model.send(ASKED, 20, 0)
    child = multiprocessing.get_context("fork").Process(target=model.send, args=[ASKED, 20, 0])
    child.start()
    child.join()
    model.send(ASKED, 20, 0)
    before, in_the_child, after = service.ports
    assert before == after != in_the_child


def test_nothing_ambient_is_sent(service, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: Bearer ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{service.url}/ambient")
    ask(service)
    ask(service, key_env=None)
    assert [sent.get("authorization") for sent in service.headers] == [f"Bearer {KEY}", None]
    assert "ambient" not in repr([service.headers, service.paths])
    assert os.environ["OPENAI_ORG_ID"] == "ambient"
    ask(service, key_env="OPENAI_API_KEY")
    assert service.headers[-1]["authorization"] == "Bearer ambient"


@pytest.mark.parametrize(
    ("response", "text", "ending"),
    [
        (completion("\n billing \nbecause"), "billing", "whole"),
        (completion("billing\nbecause the", "length"), "billing", "cut_off"),
        (completion("Okay, let me see.\nThe user", "length"), "Okay, let me see.", "cut_off"),
        (completion("bill", "length"), "bill", "cut_off"),
        (completion(None, "length"), "", "cut_off"),
        (completion("<think>\nhm\n</think>\n\nlogin"), "login", "whole"),
        (completion("<think>\nlogin\nor", "length"), "", "cut_off"),
        (completion([{"type": "thinking"}, {"type": "text", "text": "login"}]), "login", "whole"),
        (completion("Hm.\n</think>\nlogin"), "login", "whole"),
        (completion("[THINK]Hm.\n[/THINK]login"), "login", "whole"),
        (completion("<reasoning>Hm.</reasoning>login"), "login", "whole"),
        (completion("<|channel>thought\nHm.<channel|>login"), "login", "whole"),
        (
            completion(f"{HARMONY}<|end|><|channel|>final<|message|>login<|return|>"),
            "login",
            "whole",
        ),
        (completion(HARMONY, "length"), "", "cut_off"),
        (completion("analysisOr billing?\nNo.assistantfinallogin"), "login", "whole"),
        (completion("analysis"), "analysis", "whole"),
        (completion(None), "", "whole"),
        (completion("bil", "SAFETY"), "", "refused"),
        (no_message("content_filter: PROHIBITED_CONTENT"), "", "refused"),
        (no_message("length"), "", "cut_off"),
        (completion(None, refusal="I can't."), "", "refused"),
        (completion("bil", "content_filter"), "", "refused"),
    ],
)
def test_how_a_reply_is_read(service, response, text, ending):
    service.script = [response]
    reply = ask(service)
    assert (reply.text, reply.ending, reply.output) == (text, ending, 4)


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        (USAGE, (100, None, 4, None)),
        (USAGE | {"prompt_tokens_details": {"cached_tokens": 0}}, (100, 0, 4, None)),
        (USAGE | {"prompt_cache_hit_tokens": 64}, (100, 64, 4, None)),
        (USAGE | {"completion_tokens_details": {"reasoning_tokens": 3}}, (100, None, 4, 3)),
        (USAGE | {"total_tokens": 160}, (100, None, 60, None)),
        *((unknown, (None,) * 4) for unknown in (None, {}, dict.fromkeys(USAGE, 0), "n/a")),
        ({"prompt_tokens": 100, "completion_tokens": None}, (None,) * 4),
    ],
)
def test_tokens_are_those_of_usage_or_unknown(usage, counts):
    reply = read_reply(completion("a", usage=usage).body)
    assert (reply.input, reply.cached, reply.output, reply.reasoning) == counts


@pytest.mark.parametrize(
    ("response", "advice"),
    [
        (error(401, "Incorrect API key"), "Check the key in MOCK_KEY"),
        (error(403), "may use the model 'mock'"),
        (error(404, "The model does not exist"), "Check `model`"),
        (error(429, "You exceeded your quota", "insufficient_quota"), "Add credit"),
        (error(429, code="project_spend_limit_exceeded"), "Add credit"),
        (error(402), "Add credit"),
        (error(400, "Your credit balance is too low to access the API."), "Add credit"),
        (error(429, OVER_THE_RATE, "rate_limit_exceeded"), "Raise the account's rate limit"),
        (error(413, OVER_THE_RATE, "rate_limit_exceeded"), "Raise the account's rate limit"),
        (error(429, headers={"retry-after": "86400"}), "pause of 86,400 s"),
        (error(400, "Unsupported: use 'max_completion_tokens'"), "field: max_completion_tokens"),
        (error(400, "'temperature' does not support 0"), "`temperature: null`"),
        (error(400, "Data inspection failed"), "`refusals`"),
        (Response({}, 307, {"location": "/elsewhere"}), "Redirects are not followed"),
        (Response("<p>Log in", headers={"content-type": "text/html"}), "no chat completion"),
    ],
)
def test_what_waiting_cannot_mend_stops_at_once(service, response, advice):
    service.answer = lambda _: response
    with pytest.raises(UserError, match=advice):
        ask(service)
    assert len(service.bodies) == 1 + (response.status == 400 and advice != "Add credit")


def test_passing_faults_are_tried_again(service):
    service.script = [
        *(error(500), error(408), Response(None), Response('{"choices": [{"mess')),
        no_message("stop"),
        *(Response({"choices": []}), completion("bil", "error"), completion("late", delay=1.5)),
        Response({"error": {"code": 429, "message": "Upstream is busy"}}),
    ]
    reply = ask(service, retries=20, timeout_s=0.5)
    assert reply.text == "billing" and reply.waited >= 0.5 and not service.script


def test_a_fault_that_stays_is_given_up(service):
    service.answer = lambda _: error(503, "Down")
    with pytest.raises(UserError, match=r"answered 503.*Down.*attempt 3"):
        ask(service, retries=2)
    service.close()
    with pytest.raises(UserError, match="cannot be reached"):
        ask(service, retries=0)


def test_retry_after_is_obeyed_in_each_form_and_past_the_clients_cap(service, pauses):
    later = formatdate(time.time() + 100, usegmt=True)
    forms = [{"retry-after": "150"}, {"retry-after-ms": "250"}, {"retry-after": later}]
    service.script = [error(429, headers=h) for h in (*forms, {"retry-after": "soon"})]
    assert ask(service, retries=0).waited == sum(pauses)
    assert pauses[:2] == [150, 0.25] and 60 < pauses[2] <= 100 and pauses[3] < 0.1


def test_a_rate_limit_is_waited_on_for_as_long_as_the_study_says(service, pauses):
    service.answer = lambda _: error(429, headers={"retry-after": "20"})
    with pytest.raises(UserError, match="patience_s"):
        ask(service, patience_s=70)
    assert pauses == [20] * 3


def test_whole_demonstrations_go_until_the_prompt_fits(service):
    too_long = error(400, "Too many tokens", "context_length_exceeded")
    service.answer = lambda body: too_long if len(body["messages"]) > 9 else completion("a")
    backbone = load(service)
    primed = backbone.prime(Prompt(Template("{input}"), [("x", "a")] * 8, [], 20))
    answers = backbone.answer(primed, ["q"])
    assert (answers.outputs, answers.shown, answers.dropped) == (["a"], [4], [4])
    service.answer = lambda _: too_long
    with pytest.raises(UserError, match=r"With no demonstration.*too long"):
        backbone.answer(primed, ["q"])


def test_the_open_servers_wordings_for_a_long_prompt_are_known(service):
    service.script = [
        error(400, "You passed 99 input tokens. However, the model's context length is only 64"),
        error(400, "The decoder prompt (length 99) is longer than the maximum model length of 64."),
        error(400, "The input (99 tokens) is longer than the model's context length (64 tokens)."),
        error(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 64."),
        error(400, "The number of tokens to keep is greater than the context length"),
        error(413, "Request too large"),
    ]
    assert [ask(service).ending for _ in range(6)] == ["too_long"] * 6


def test_a_filtered_prompt_is_refused_and_not_a_fault(service):
    service.script = [error(400, "Filtered", "content_filter"), error(400, "Inspection failed")]
    service.script.append(error(403, 'Your input was flagged for "harassment"', 403))
    replies = [ask(service), ask(service, refusals=["inspection failed"]), ask(service)]
    assert [(reply.ending, reply.input) for reply in replies] == [("refused", None)] * 3


def test_a_limit_that_is_reported_as_an_error_is_a_cut_off_reply(service):
    said = "Could not finish the message because max_tokens or model output limit was reached."
    service.script = [error(400, said)]
    assert ask(service) == Reply(ending="cut_off", seconds=ANY)


@pytest.mark.parametrize("status", [400, 401, 500])
def test_no_error_holds_a_part_of_the_key(service, status):
    escaped = "".join(f"\\u{ord(character):04x}" for character in KEY)
    echoes = f"Bearer {KEY}, {KEY[:14]}... {KEY[:5]}****{KEY[-4:]} {escaped} {'x ' * 120}{KEY}"
    service.answer = lambda _: Response(f'{{"error": "{echoes}"}}', status)
    with pytest.raises(UserError) as raised:
        ask(service, retries=0)
    told = "".join(traceback.format_exception(raised.value)) + repr(raised.value.__context__)
    assert not any(part in told for part in (KEY[:5], KEY[-4:], KEY[9:13], "u0073"))


def test_a_placeholder_key_disturbs_nothing(service, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "n")
    service.script = [error(400, "", "context_length_exceeded")]
    assert [ask(service).ending, ask(service).text] == ["too_long", "billing"]


def test_a_missing_key_or_client_is_named(service, monkeypatch):
    spec = registry.resolve_hosted(Service.model_validate(service.backbone))
    for value, message in (("", "MOCK_KEY, which .* is not set"), (f"{KEY}\nx", "holds spaces")):
        monkeypatch.setenv("MOCK_KEY", value)
        with pytest.raises(UserError, match=message):
            registry.check_access(spec)
    monkeypatch.setattr(client, "find_spec", lambda _: None)
    with pytest.raises(UserError, match=r"carbonbench-fsl\[hosted\]"):
        registry.check_access(spec)
