import gzip
import json
import socket
import threading

import pytest

from pcp_priors import InputError, Server, ask_model, disputes, read_table

SEQUENTIAL = Server(parallel=1)


def test_provenance_records_prompts_responses_and_tokens_but_not_api_key(
    server, concept_file, expected_priors, priors_command, tmp_path
):
    server.respond = lambda body: f"{server.build_counts(body)} {server.api_key}"
    result = priors_command("generate", "--llm", "m", "--concepts", concept_file, "-o", tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert (table.priors.tolist(), table.edited.any()) == (expected_priors, False)
    assert "Model-labelled (m, 5 samples), not clinically reviewed." in result.stdout
    exchanges = table.provenance.exchanges
    assert sorted(exchange.prompt for exchange in exchanges) == sorted(server.prompts)
    assert {(exchange.prompt_tokens, exchange.reply_tokens) for exchange in exchanges} == {(100, 10)}
    assert server.request_headers[0]["authorization"] == f"Bearer {server.api_key}"
    assert not any(server.api_key in file.read_text() for file in tmp_path.rglob("*") if file.is_file())


def test_requests_contain_descriptions_in_varied_order_and_no_local_path(server, concept_file, tmp_path):
    ask_model("m", concept_file, 3, SEQUENTIAL)
    formats = [body["response_format"]["json_schema"] for body in server.request_bodies[::2]]
    orders = {tuple(each["schema"]["properties"]["nevus"]["properties"]) for each in formats}
    assert (len(orders), formats[0]["strict"]) == (3, True)
    assert all("a benign mole" in prompt and "thin, even lines" in prompt for prompt in server.prompts)
    assert tmp_path.name not in json.dumps([server.request_bodies, server.request_headers])


def test_samples_are_averaged_and_spread_is_recorded(server, concept_file):
    server.respond = lambda body: server.build_counts(
        body, veil=10 if len(server.request_bodies) <= 2 else 50
    )
    table = ask_model("m", concept_file, 2, SEQUENTIAL)
    assert table.to_dict()["nevus"]["veil"] == 0.3
    assert table.provenance.to_record()["cells"]["nevus"]["veil"]["spread"] == 0.4
    assert [(cell.id, cell.low, cell.high) for cell in disputes(table)] == [("veil", 0.1, 0.5)] * 2


def test_exactly_one_group_is_rescaled_and_recorded(server, concept_file):
    server.respond = lambda body: server.build_counts(body, **{"network:typical": 30, "network:atypical": 90})
    table = ask_model("m", concept_file, 1)
    assert table.priors[0, :2].tolist() == [0.25, 0.75]
    assert table.provenance.rescaled[0] == 'sample 1: the counts of "network" in "nevus" total 120'


def test_concurrency_is_limited_to_parallel(server, concept_file):
    barrier, in_flight, concurrency = threading.Barrier(3), set(), []

    def build_response(body):
        in_flight.add(id(body))
        barrier.wait(timeout=20)
        concurrency.append(len(in_flight))
        barrier.wait(timeout=20)
        in_flight.remove(id(body))
        return server.build_counts(body)

    server.respond = build_response
    ask_model("m", concept_file, 3, Server(parallel=3))
    assert concurrency == [3] * 6


def test_cached_responses_are_not_requested_again(server, concept_file):
    server.respond = lambda body: (
        server.build_counts(body) if len(server.request_bodies) <= 3 else server.build_error(401, "no")
    )
    with pytest.raises(InputError):
        ask_model("m", concept_file, 2, SEQUENTIAL)
    server.respond, server.request_bodies = server.build_counts, []
    first = ask_model("m", concept_file, 2)
    assert ask_model("m", concept_file, 2).provenance == first.provenance
    assert len(server.request_bodies) == 1
    ask_model("another", concept_file, 1)
    assert len(server.request_bodies) == 3


@pytest.mark.parametrize("entry", ["[", "{}", '["prompt", 1, 2, 3]', '["prompt", "text", 2, 3]'])
def test_corrupt_cache_entry_is_requested_again(server, concept_file, expected_priors, tmp_path, entry):
    ask_model("m", concept_file, 1)
    next((tmp_path / "cache" / "replies").iterdir()).write_text(entry)
    assert (ask_model("m", concept_file, 1).priors.tolist(), len(server.request_bodies)) == (
        expected_priors,
        3,
    )


INCOMPLETE_COUNTS = {
    "network:typical": 60,
    "network:atypical": 40,
    "streaks:regular": 0,
    "streaks:irregular": 0,
}
INVALID_RESPONSES = [
    ("I would rather not.", "contains no JSON"),
    ('{"nevus": {"veil": 5', "malformed or truncated"),
    (json.dumps(INCOMPLETE_COUNTS), 'no count for "veil"'),
    (json.dumps(INCOMPLETE_COUNTS | {"veil": 101}), "not a count from 0 to 100"),
    (json.dumps(dict.fromkeys([*INCOMPLETE_COUNTS, "veil"], 0)), "total 0, but every image has exactly one"),
    ({"message": {"content": None, "refusal": "no medical advice"}}, "refused .no medical advice"),
    ({"message": {"content": "{"}, "finish_reason": "length"}, "truncated at the token limit"),
    ({"message": {"content": None}}, "empty"),
    ((200, "<html>"), "not valid JSON"),
    ((200, '{"choices": []}'), "not a chat completion"),
]


@pytest.mark.parametrize(("response", "cause"), INVALID_RESPONSES)
def test_invalid_response_is_retried_and_then_reported(
    server, concept_file, expected_priors, response, cause
):
    server.queued_responses = [response] * 3
    with pytest.raises(InputError, match=f"no valid response for sample 1.*{cause}"):
        ask_model("m", concept_file, 1, SEQUENTIAL)
    server.queued_responses = [response] * 2
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors


def test_truncation_raises_token_budget_and_usage_is_summed(server, concept_file):
    server.queued_responses = [INVALID_RESPONSES[6][0]]
    table = ask_model("m", concept_file, 1, SEQUENTIAL)
    first_budget, retry_budget, next_class_budget = (
        body["max_completion_tokens"] for body in server.request_bodies
    )
    assert next_class_budget == retry_budget >= 2 * first_budget
    assert table.provenance.exchanges[0].reply_tokens == 20


def test_rate_limit_and_server_error_are_retried(server, concept_file, expected_priors):
    server.queued_responses = [server.build_error(429, "slow down"), server.build_error(503, "busy")]
    assert ask_model("m", concept_file, 1).priors.tolist() == expected_priors


@pytest.mark.parametrize(
    ("rejected", "status", "expected_parameters"),
    [
        (["json_schema"], 400, {"response_format", "max_completion_tokens"}),
        (["response_format"], 500, {"max_completion_tokens"}),
        (["max_completion_tokens"], 400, {"response_format", "max_tokens"}),
        (["response_format", "max_"], 422, set()),
    ],
)
def test_rejected_parameter_is_replaced_or_omitted(
    server, concept_file, expected_priors, rejected, status, expected_parameters
):
    def build_response(body):
        found = [name for name in rejected if name in json.dumps(body)]
        return server.build_error(status, f"unsupported: {found[0]}") if found else server.build_counts(body)

    server.respond = build_response
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert (
        server.request_bodies[-1].keys()
        == server.request_bodies[-2].keys()
        == {"model", "messages", *expected_parameters}
    )


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (401, "rejected the API key"),
        (404, 'model "m"'),
        (429, "rate limit"),
        (500, "server error"),
        (400, "rejected"),
    ],
)
def test_http_error_is_reported_without_api_key_and_writes_no_table(
    server, concept_file, priors_command, tmp_path, status, cause
):
    server.respond = lambda _: server.build_error(status, f"bad request from {server.api_key}")
    result = priors_command("generate", "--llm", "m", "--concepts", concept_file, "-o", tmp_path / "t.csv")
    assert (result.exit_code, list(tmp_path.glob("t.*"))) == (1, [])
    assert cause in result.stderr
    assert "bad request from [key]" in result.stderr


def test_timeout_is_retried_and_reported(server, concept_file, monkeypatch):
    monkeypatch.setattr("pcp_priors.llm.client.MAX_RETRIES", 1)
    finished = threading.Event()
    server.respond = lambda _: str(finished.wait(20))
    with pytest.raises(InputError, match="Increase timeout"):
        ask_model("m", concept_file, 1, Server(timeout=0.2))
    finished.set()
    assert len(server.request_bodies) > 2


def test_connection_error_is_reported(server, concept_file, monkeypatch):
    monkeypatch.setattr("pcp_priors.llm.client.MAX_RETRIES", 0)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="is unreachable"):
            ask_model(
                "m",
                concept_file,
                1,
                Server(f"http://127.0.0.1:{bound_socket.getsockname()[1]}/v1", timeout=1),
            )


@pytest.mark.parametrize(("key", "cause"), [("", "requires an API key"), ("sk-a\nb", "Copy it again")])
def test_missing_or_malformed_api_key_is_rejected_before_any_request(
    server, concept_file, monkeypatch, key, cause
):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(InputError, match=cause):
        ask_model("m", concept_file)
    assert not server.request_bodies


def test_credentials_are_sent_only_to_configured_server(
    server, start_server, concept_file, expected_priors, monkeypatch
):
    for name in "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY":
        monkeypatch.setenv(name, "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "api-key: secret")
    other_server = start_server()
    assert ask_model("m", concept_file, 1, Server(other_server.url)).priors.tolist() == expected_priors
    assert "secret" not in json.dumps(other_server.request_headers)
    other_server.respond = lambda _: server.build_error(401, "who?")
    with pytest.raises(InputError, match="OPENAI_BASE_URL to the server's URL"):
        ask_model("m", concept_file, 2, Server(other_server.url))


def test_redirect_is_not_followed(server, start_server, concept_file):
    other_server = start_server()
    server.respond = lambda _: (307, "{}", ("location", f"{other_server.url}/chat/completions"))
    with pytest.raises(InputError, match="Check the URL"):
        ask_model("m", concept_file, 1)
    assert not other_server.request_bodies


def test_existing_output_is_rejected_before_any_request(server, concept_file, write_file, priors_command):
    result = priors_command(
        "generate", "--llm", "m", "--concepts", concept_file, "-o", write_file("t.csv", "existing")
    )
    assert (result.exit_code, server.request_bodies) == (1, [])
    assert "--force" in result.stderr


def test_oversized_response_is_rejected(server, concept_file, monkeypatch):
    monkeypatch.setattr("pcp_priors.llm.transport.MAX_RESPONSE_MEGABYTES", 1)
    server.respond = lambda body: server.build_counts(body) + " " * 3_000_000
    with pytest.raises(InputError, match="exceeds the limit of 1 MB"):
        ask_model("m", concept_file, 1, SEQUENTIAL)


def test_context_length_error_drops_token_limit_but_keeps_schema(server, concept_file, expected_priors):
    context_error = server.build_error(400, "This model's maximum context length is 4096 tokens.")
    server.respond = lambda body: context_error if "max_" in json.dumps(body) else server.build_counts(body)
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert server.request_bodies[-1]["response_format"]["type"] == "json_schema"


def test_unwritable_cache_does_not_discard_responses(
    server, concept_file, expected_priors, write_file, caplog
):
    write_file("cache", "a file instead of the cache directory")
    assert ask_model("m", concept_file, 1).priors.tolist() == expected_priors
    assert "will send the request again" in caplog.text


def test_compressed_response_is_decoded_and_limited_by_decoded_size(server, concept_file, expected_priors):
    def build_gzip_response(text):
        completion = json.dumps({"choices": [{"message": {"content": text}}]})
        return 200, gzip.compress(completion.encode()), ("content-encoding", "gzip")

    server.queued_responses = [build_gzip_response(" " * 10_000_001)]
    server.respond = lambda body: build_gzip_response(server.build_counts(body))
    assert ask_model("m", concept_file, 1, SEQUENTIAL).priors.tolist() == expected_priors
    assert "exceeds the limit of 10 MB" in server.prompts[1]


def test_proxy_environment_variable_is_honored(server, start_server, concept_file, monkeypatch):
    proxy = start_server()
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    ask_model("m", concept_file, 1)
    assert (len(proxy.request_bodies), len(server.request_bodies)) == (2, 0)


@pytest.mark.parametrize(
    ("fingerprint", "prompt_tokens", "is_truncated"),
    [("fp_ollama", 2048, True), ("fp_ollama", 5000, False), ("fp_ollama", 1, False), ("other", 2048, False)],
)
def test_a_prompt_that_ollama_truncated_is_an_error(
    provider, concept_file, fingerprint, prompt_tokens, is_truncated
):
    def build_response(body):
        choice = {"finish_reason": "stop", "message": {"content": provider.build_counts(body)}}
        usage = {"prompt_tokens": prompt_tokens}
        return 200, json.dumps({"choices": [choice], "usage": usage, "system_fingerprint": fingerprint})

    provider.respond = build_response
    concept_file.write_text(concept_file.read_text().replace("a benign mole", "word " * 4000))
    if is_truncated:
        with pytest.raises(InputError, match="OLLAMA_CONTEXT_LENGTH"):
            ask_model("m", concept_file, 1, SEQUENTIAL)
    else:
        assert ask_model("m", concept_file, 1, SEQUENTIAL).classes == ("nevus", "melanoma")
