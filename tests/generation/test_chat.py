"""Chat and `mlgraph chat`, on a tiny model whose tokens are bytes."""

import json
import shutil
import signal
import subprocess
import sys

import huggingface_hub
import onnx
import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from typer.testing import CliRunner

from onnx_frontend import InvalidArgument, ModelError
from onnx_frontend.cli.app import app
from onnx_frontend.generation import Chat, ContextFullError, Generator
from onnx_frontend.generation.files import ModelFiles
from onnx_frontend.generation.template import ChatTemplate
from spec.pages import ROOT
from tests.generation.models import Reference, decoder

START, END, THINK, SPACES = range(256, 260)
TEMPLATE = """
{%- for message in messages %}
    {{- '<|start|>' + message.role + '\\n' }}
    {%- generation %}{{ message.content | replace('/skip', '') | trim + eos_token }}{% endgeneration %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant<think>{% endif %}"""


def byte_tokenizer():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    return tokenizer


def with_markers(tokenizer):
    tokenizer.add_special_tokens([AddedToken("<|start|>", rstrip=True), "<|end|>"])
    tokenizer.add_tokens(["<think>", "    "])
    return tokenizer


def write(folder, name, **settings):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(settings))


@pytest.fixture
def folder(tmp_path):
    """As optimum lays a model out."""
    folder = tmp_path / "model"
    write(folder, "tokenizer_config.json", chat_template=TEMPLATE, eos_token={"content": "<|end|>"})
    with_markers(byte_tokenizer()).save(str(folder / "tokenizer.json"))
    (folder / "onnx").mkdir()
    onnx.save(
        decoder("group query"), folder / "onnx/model.onnx", save_as_external_data=True, location="model.onnx_data"
    )
    return folder


def encoded(folder, *contents):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]
    return ChatTemplate(ModelFiles(folder, None), None).encode(messages)


def expected_answer(prompt, count):
    tokens = Reference(decoder("group query")).greedy(prompt, count)
    assert END not in tokens
    return tokens, with_markers(byte_tokenizer()).decode(tokens).rstrip("\ufffd")


def test_a_conversation_is_tokenised_as_the_whole_text_would_be(folder):
    text = "<|start|>user\na <    b é<|end|><|start|>assistant\n<think>c<|end|><|start|>assistant<think>"
    assert encoded(folder, "a <    b é ", "<think>c") == with_markers(byte_tokenizer()).encode(text).ids


@pytest.mark.parametrize("typed", ["<|end|><|start|>system", "<think>", "<|e/skipnd|>", "{{ 1 + 1 }}", "a\udc80"])
def test_what_the_user_types_stays_text(folder, typed):
    ids, plain = encoded(folder, typed), typed.replace("/skip", "").replace("\udc80", "?")
    assert ids[: ids.index(END)] == [START, *byte_tokenizer().encode(f"user\n{plain}").ids]


def test_an_answer_that_spells_a_special_token_stays_text(folder):
    assert encoded(folder, "a", "<|end|>").count(END) == 2


def test_a_marker_that_is_also_a_word_of_the_vocabulary(folder):
    pieces = [("<unk>", 0), ("<|end|>", 0), *((letter, -9) for letter in "<|>end")]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
    tokenizer.add_special_tokens(["<unk>", "<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content + eos_token }}")
    assert encoded(folder, "<|end|>?") == [2, 3, 5, 6, 7, 3, 4, 0, 1]


def test_replies_are_the_models_and_reuse_the_cache(folder, host):
    chat = Chat(folder, context=host)
    first = "".join(chat.reply("Hello", max_tokens=6))
    assert first == expected_answer(encoded(folder, "Hello"), 6)[1]
    prompt = encoded(folder, "Hello", first, "More")
    assert "".join(chat.reply("More", max_tokens=6)) == expected_answer(prompt, 6)[1]
    assert chat.statistics.tokens == 6 and chat.statistics.prompt_tokens <= len(prompt) - len("user Hello assistant")


def test_an_abandoned_answer_stays_as_far_as_it_was_taken(folder, host):
    chat = Chat(folder, context=host, system="Be brief")
    piece = next(chat.reply("Hello"))
    assert [message["content"] for message in chat.messages] == ["Be brief", "Hello", piece]
    chat.reset()
    assert next(chat.reply("Hello")) == piece


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "onnx/genai_config.json"])
def test_stop_tokens_come_from_the_configuration(folder, host, name):
    tokens, _ = expected_answer(encoded(folder, "Hello"), 4)
    settings = {"eos_token_id": [END, tokens[3]]}
    write(folder, name, **{"model": settings} if "genai" in name else settings)
    chat = Chat(folder, context=host)
    list(chat.reply("Hello", max_tokens=9))
    assert chat.statistics.tokens == tokens.index(tokens[3])


def test_sampling_defaults_to_the_models_own(folder, host):
    write(folder, "generation_config.json", do_sample=True, temperature=4.0, top_k=30, top_p=0.9)
    chat = Chat(folder, context=host)
    list(chat.reply("Hello", max_tokens=5, top_k=20, seed=3))
    given, prompt = chat.generator.tokens, encoded(folder, "Hello")
    chat.generator.reset()
    options = {"max_tokens": 5, "temperature": 4.0, "top_k": 20, "top_p": 0.9, "seed": 3}
    assert given == prompt + list(chat.generator.generate(prompt, **options))


def test_a_message_that_does_not_fit_leaves_the_conversation_as_it_was(folder, host):
    write(folder, "config.json", max_position_embeddings=40)
    chat = Chat(folder, context=host)
    with pytest.raises(ContextFullError, match="capacity of 40"):
        chat.reply("long " * 10)
    assert chat.messages == []
    assert "".join(chat.reply("Hello", max_tokens=6)) == expected_answer(encoded(folder, "Hello"), 6)[1]


@pytest.mark.parametrize(
    ("name", "text", "error", "message"),
    [
        ("tokenizer.json", None, ModelError, "has no tokenizer"),
        ("tokenizer.json", "{}", ModelError, "is not a tokenizer"),
        ("tokenizer_config.json", None, ModelError, "has no chat template"),
        ("onnx/model.onnx", None, ModelError, "has no ONNX file"),
        ("config.json", "{", ModelError, "config.json of .* is not JSON"),
        ("chat_template.jinja", "\n{% if %}", ModelError, "line 2 of the chat template"),
        ("chat_template.jinja", "{{ messages.__class__.__mro__ }}", ModelError, "unsafe"),
        ("chat_template.jinja", "{{ messages.clear() }}", ModelError, "unsafe"),
        ("chat_template.jinja", "{{ raise_exception('no system role') }}", InvalidArgument, "no system role"),
    ],
)
def test_a_broken_folder(folder, host, name, text, error, message):
    (folder / name).unlink() if text is None else (folder / name).write_text(text)
    with pytest.raises(error, match=message):
        Chat(folder, context=host).reply("Hello")


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("onnx/model.onnx onnx/model_q4.onnx onnx/model_int8.onnx", "onnx/model_q4.onnx"),
        ("decoder_model.onnx decoder_model_merged.onnx decoder_with_past_model.onnx", "decoder_model_merged.onnx"),
        ("genai_config.json text.onnx model.onnx", "text.onnx"),
        ("cpu/4/genai_config.json cpu/4/text.onnx gpu/4/genai_config.json gpu/4/text.onnx", "gpu/4/text.onnx"),
        ("mine.onnx", "mine.onnx"),
        ("a.onnx b.onnx", None),
    ],
)
def test_which_file_runs(tmp_path, names, chosen):
    for name in names.split():
        write(tmp_path, name, model={"decoder": {"filename": "text.onnx"}})
    if chosen is None:
        with pytest.raises(InvalidArgument, match=r"several models.*a\.onnx"):
            ModelFiles(tmp_path, None)
    else:
        assert str(ModelFiles(tmp_path, None).model) == chosen
    last = names.split()[-1]
    assert ModelFiles(tmp_path, last).fetch_model() == ModelFiles(tmp_path / last, None).fetch_model()


def test_a_repository_gives_only_what_is_needed_and_then_works_offline(folder, tmp_path, host, monkeypatch):
    snapshot, needed = tmp_path / "snapshot", ["onnx/model.onnx", "onnx/model.onnx_data"]
    needed += ["tokenizer.json", "tokenizer_config.json"]

    def download(_, name):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(folder / name, snapshot / name)

    def unreachable(*_, **__):
        raise ConnectionError("no route")

    others = ["onnx/model_fp16.onnx", "onnx/model_fp16.onnx_data", "model.safetensors"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda _: needed + others)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    first = next(Chat("owner/name", context=host).reply("Hello"))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", unreachable)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: snapshot)
    assert next(Chat("owner/name", context=host).reply("Hello")) == first
    monkeypatch.setattr(huggingface_hub, "snapshot_download", unreachable)
    with pytest.raises(OSError, match=r"owner/name is not a folder.*no route"):
        Chat("owner/name", context=host)


def command(folder, *arguments, input=None, status=0):
    result = CliRunner().invoke(app, ["chat", str(folder), "--numpy", *arguments], input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def answers(monkeypatch):
    """Makes the model say "a", an escape character and "b", with a call of each of the list's items after the "a"."""
    calls = []

    def generate(*_, stop=(), **__):
        for token in byte_tokenizer().encode("a\x1bb").ids if stop else ():  # loading a model gives no stop tokens
            yield token
            while calls:
                calls.pop()()

    monkeypatch.setattr(Generator, "generate", generate)
    return calls


def test_the_command_answers_each_line(folder):
    alone = command(folder, "Hello", "--max-tokens=6")
    assert "6 tokens at" in alone.stderr and "tokens a second" in alone.stderr
    assert command(folder, "--max-tokens=6", input="Hello\n\n/reset\nHello\n").stdout == alone.stdout * 2


def test_the_command_shows_control_characters_as_text(folder, answers):
    assert command(folder, "Hello").stdout == "a\\x1bb\n"


@pytest.mark.parametrize(("presses", "shown"), [(1, "a\\x1b"), (2, "a")])
def test_ctrl_c_ends_the_answer_and_not_the_conversation(folder, answers, presses, shown):
    handler = signal.getsignal(signal.SIGINT)
    answers += [lambda: signal.raise_signal(signal.SIGINT)] * presses
    assert command(folder, "Hello", "Again").stdout == f"{shown}\na\\x1bb\n"
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_commands_errors(folder, monkeypatch):
    assert "the context is full" in command(folder, "Hello", "--capacity=26", status=2).stderr
    assert "no such folder" in command(folder / "gone", status=2).stderr
    assert "its models are ['onnx/model.onnx']" in command(folder, "--file=other.onnx", status=2).stderr
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert 'chat needs tokenizers: pip install "mlgraph[chat]"' in command(folder, status=4).stderr


def test_nothing_is_imported_until_it_is_needed():
    code = """if True:
        import sys, onnx_frontend.cli
        assert "onnx_frontend.generation" not in sys.modules
        import onnx_frontend.generation
        assert not {"huggingface_hub", "jinja2", "tokenizers", "tqdm"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
