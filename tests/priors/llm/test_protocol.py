"""Behavior specific to Gemini, Mistral, Groq and Ollama, against mock servers."""

import json
import threading
import time

import pytest

from pcp_priors import InputError, Server, ask_model

SEQUENTIAL = Server(parallel=1)


def build_gemini_error(status, message, *details):
    return status, json.dumps([{"error": {"code": status, "message": message, "details": details}}])


def build_gemini_rate_limit(delay):
    retry_info = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
    return build_gemini_error(429, "You exceeded your current quota.", retry_info)


def set_tokens_per_minute(provider, limit, prompt_tokens):
    """Make `provider` reject a request whose prompt and token budget exceed `limit`, as Groq does."""

    def build_response(body):
        requested = prompt_tokens + body["max_tokens"]
        message = (
            f"Request too large on tokens per minute (TPM): Limit {limit}, Requested {requested}, please"
        )
        return provider.build_error(413, message) if requested > limit else provider.build_counts(body)

    provider.respond = build_response


@pytest.fixture
def sleep_durations(provider, monkeypatch):
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    del provider.default_headers["retry-after-ms"]
    return durations


@pytest.mark.parametrize("message", ["API key not valid.", "Please pass a valid API key"])
def test_gemini_invalid_key_is_reported_after_one_request(provider, concept_file, message):
    provider.respond = lambda _: build_gemini_error(400, message)
    with pytest.raises(InputError, match=f"rejected the API key.*\nHTTP 400: {message}$"):
        ask_model("m", concept_file, 1, SEQUENTIAL)
    assert len(provider.prompts) == len(set(provider.prompts))


def test_gemini_retry_delay_is_honored(provider, concept_file, expected_priors, sleep_durations):
    provider.queued_responses = [build_gemini_rate_limit("22s")]
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert sleep_durations == [pytest.approx(23, abs=0.5)]


def test_gemini_retry_delay_above_two_minutes_is_an_error(provider, concept_file, sleep_durations):
    provider.respond = lambda _: build_gemini_rate_limit("3600.5s")
    with pytest.raises(InputError, match=r"rate limit.*\nHTTP 429: You exceeded"):
        ask_model("m", concept_file, 1, SEQUENTIAL)
    assert not sleep_durations


def test_mistral_text_chunks_are_joined_without_thinking(provider, concept_file, expected_priors):
    def build_response(body):
        text = provider.build_counts(body)
        reasoning = [{"type": "text", "text": provider.build_counts(body, veil=99)}]
        chunks = [
            {"type": "thinking", "thinking": reasoning},
            {"type": "text", "text": text[:20]},
            {"type": "text", "text": text[20:]},
        ]
        return {"message": {"content": chunks}}

    provider.respond = build_response
    assert ask_model("m", concept_file, 1).priors.tolist() == expected_priors
    assert len(provider.request_bodies) == 2


def test_mistral_model_length_is_reported_as_truncation(provider, concept_file):
    provider.respond = lambda _: {"message": {"content": '{"nevus":'}, "finish_reason": "model_length"}
    with pytest.raises(InputError, match="truncated at the token limit"):
        ask_model("m", concept_file, 1)


@pytest.mark.parametrize(
    "body",
    [
        '{"object": "error", "message": "the cause"}',
        '{"object": "error", "message": {"detail": [{"msg": "the cause"}]}}',
        '{"detail": "the cause"}',
        '{"error": "the cause"}',
        "the cause",
    ],
)
def test_error_message_is_shown_for_every_body_format(provider, concept_file, body):
    provider.respond = lambda _: (404, body)
    with pytest.raises(InputError, match=r"HTTP 404: .*the cause"):
        ask_model("m", concept_file, 1)


def test_groq_free_tier_accepts_initial_token_budget(provider, concept_file, expected_priors):
    set_tokens_per_minute(provider, limit=6000, prompt_tokens=1000)
    assert ask_model("m", concept_file, 1).priors.tolist() == expected_priors
    assert len(provider.request_bodies) == 2


def test_groq_413_reduces_token_budget_and_keeps_schema(provider, concept_file, expected_priors):
    set_tokens_per_minute(provider, limit=6000, prompt_tokens=4000)
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert provider.request_bodies[-1]["max_tokens"] == 2000
    assert provider.request_bodies[-1]["response_format"]["type"] == "json_schema"


def test_groq_prompt_above_token_limit_is_reported(provider, concept_file):
    set_tokens_per_minute(provider, limit=6000, prompt_tokens=7000)
    with pytest.raises(InputError, match=r"too large.*Shorten the descriptions.*\nHTTP 413: .*Limit 6000"):
        ask_model("m", concept_file, 1)


def test_groq_json_validation_error_falls_back_to_json_mode(provider, concept_file, expected_priors):
    provider.queued_responses = [provider.build_error(400, "Failed to validate JSON.")]
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert provider.request_bodies[1]["response_format"] == {"type": "json_object"}


def test_rate_limit_is_retried_while_other_requests_succeed(provider, concept_file, monkeypatch):
    monkeypatch.setattr("pcp_priors.llm.client.MAX_RETRIES", 0)
    first_received = threading.Event()
    third_received = threading.Event()

    def build_response(body):
        if body is provider.request_bodies[0]:
            first_received.set()
            third_received.wait(20)  # the other thread has then completed a request
            return provider.build_error(429, "Limit 6000, Used 5000, Requested 4500")
        first_received.wait(20)
        if len(provider.request_bodies) >= 3:
            third_received.set()
        return provider.build_counts(body)

    provider.respond = build_response
    ask_model("m", concept_file, 2, Server(parallel=2))
    assert len(provider.request_bodies) == 5


def test_ollama_receives_max_tokens(provider, concept_file):
    ask_model("m", concept_file, 1)
    assert provider.request_bodies[0].keys() == {"model", "messages", "response_format", "max_tokens"}


def test_rejected_max_tokens_is_replaced_by_max_completion_tokens(provider, concept_file):
    provider.queued_responses = [provider.build_error(400, "Unsupported parameter: 'max_tokens'")]
    ask_model("m", concept_file, 1, SEQUENTIAL)
    assert ["max_completion_tokens" in body for body in provider.request_bodies] == [False, True, True]
