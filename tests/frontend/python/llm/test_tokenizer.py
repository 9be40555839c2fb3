"""Our tokenizers against the package `tokenizers`, on small vocabularies of each family's kind."""

import json
import random

import gguf
import pytest
import tokenizers
from text_binding import LIBRARY, TEXTS, Tokenizer, texts
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

if not LIBRARY.exists():
    pytest.skip("libgradplan_llm is not built", allow_module_level=True)

SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_level(*steps, **options):
    last = pre_tokenizers.ByteLevel(**{"add_prefix_space": False, **options})
    return pre_tokenizers.Sequence([*steps, last])


def words_with(digits):
    split = pre_tokenizers.Split(tokenizers.Regex(WORDS.replace("DIGITS", digits)), "isolated")
    return byte_level(split, use_regex=False)


MARKED = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
# The normalizer and the pre-tokenizer. The first five are named as in GGUF.
KINDS = {
    "gpt-2": (None, byte_level()),
    "smollm": (None, byte_level(pre_tokenizers.Digits(individual_digits=True))),
    "llama-bpe": (None, words_with(r"\p{N}{1,3}")),
    "qwen2": (normalizers.NFC(), words_with(r"\p{N}")),
    "llama": (normalizers.Sequence(MARKED), None),
    "prefixed bytes": (None, byte_level(add_prefix_space=True)),
    "llama, first": (None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "llama, split": (None, pre_tokenizers.Metaspace()),
}


def trained(kind):
    made = tokenizers.Tokenizer(models.BPE(ignore_merges=kind == "llama-bpe"))
    made.normalizer, made.pre_tokenizer = KINDS[kind]
    marks = kind.split(",")[0] == "llama"
    alphabet = [] if marks or kind == "smollm" else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    made.train_from_iterator([text for text in TEXTS[:-1] if "你" not in text], trainer)
    made.decoder = decoders.ByteLevel()
    if marks:
        model = json.loads(made.to_str())["model"]
        vocabulary = model["vocab"]
        vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)}
        merges = [tuple(pair) for pair in model["merges"]]
        made.model = models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        made.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    if kind.startswith("llama"):
        made.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    made.add_tokens([tokenizers.AddedToken("<think>", normalized=False)])
    return made


def save_gguf(made, pre, path):
    vocabulary = made.get_vocab()
    pieces = sorted(vocabulary, key=vocabulary.get)
    types = gguf.TokenType
    kinds = dict.fromkeys(SPECIAL, types.CONTROL) | {"<think>": types.USER_DEFINED}
    kinds |= {f"<0x{byte:02X}>": types.BYTE for byte in range(256)}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama" if pre == "llama" else "gpt2")
    writer.add_tokenizer_pre(pre)
    writer.add_token_list(pieces)
    writer.add_token_types([kinds.get(piece, types.NORMAL) for piece in pieces])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    if pre == "llama":
        writer.add_token_scores([-float(i) for i in range(len(pieces))])
    else:
        writer.add_token_merges([" ".join(m) for m in json.loads(made.to_str())["model"]["merges"]])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def save_folder(made, folder, **config):
    made.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def assert_agrees(ours, theirs, count=300):
    for text in texts(count):
        expected = theirs.encode(text).ids
        assert ours.encode(text) == expected, text
        assert ours.decode(expected) == theirs.decode(expected), text


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder(kind, tmp_path):
    theirs = trained(kind)
    stripping = tokenizers.AddedToken("world", lstrip=True, rstrip=True, normalized=False)
    theirs.add_special_tokens([stripping])
    ours = Tokenizer(save_folder(theirs, tmp_path))
    assert_agrees(ours, theirs)
    theirs.encode_special_tokens = True
    expected = theirs.encode(TEXTS[-1], add_special_tokens=False).ids
    assert ours.encode(TEXTS[-1], no_start=True, no_special=True) == expected


@pytest.mark.parametrize("kind", list(KINDS)[:5])
def test_a_gguf(kind, tmp_path):
    theirs = trained(kind)
    assert_agrees(Tokenizer(save_gguf(theirs, kind, tmp_path / "model.gguf")), theirs)


def test_any_tokens_stream_as_whole_characters(tmp_path):
    theirs = trained("gpt-2")
    ours = Tokenizer(save_folder(theirs, tmp_path))
    draw = random.Random(0)
    for _ in range(2000):
        tokens = draw.choices(range(theirs.get_vocab_size() + 2), k=12)
        assert ours.decode(tokens) == theirs.decode(tokens)


def test_what_is_unknown_is_named(tmp_path):
    made = trained("gpt-2")
    with pytest.raises(ValueError, match='pre-tokenizer "falcon" is unknown'):
        Tokenizer(save_gguf(made, "falcon", tmp_path / "model.gguf"))
    for part, value, name in [
        ("pre_tokenizer", pre_tokenizers.Whitespace(), 'pre-tokenizer "Whitespace"'),
        ("normalizer", normalizers.Lowercase(), 'normalizer "Lowercase"'),
        ("model", models.Unigram(), 'kind "Unigram"'),
    ]:
        made = trained("gpt-2")
        setattr(made, part, value)
        with pytest.raises(ValueError, match=name):
            Tokenizer(save_folder(made, tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_published_tokenizer(name):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(name, allow_patterns=["tokenizer.json", "tokenizer_config.json"])
    theirs = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    assert_agrees(Tokenizer(folder), theirs, 5000)
