"""The tokenizers of libgradplan_llm through ctypes, and texts that are hard to tokenize."""

# ruff: noqa: RUF001
import ctypes
import importlib.util
import random
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path

import jinja2

BUILD = Path(importlib.util.find_spec("gradplan").origin).parents[2]
LIBRARY = BUILD / "libgradplan_llm.so"

TEXTS = [
    "",
    " ",
    "Hello world",
    " Hello  world!   \n\n\t x \r\n  ",
    "I'm sure they'LL say it's 'tis O'Neil's.",
    "1 12 123 1234 1234567 3.14159 1,000,000 ٣٤٥٦ ３２１ ²³ ½ Ⅷ १२३४",
    "Привет, мир! Γειά σου Κόσμε. ǅungla ıİ ſ'ſ",
    "你好，世界。日本語のテキスト、カタカナ。한국어 각",
    "مرحبا بالعالم שָׁלוֹם नमस्ते दुनिया สวัสดีครับ தமிழ் ᠮᠣᠩ\u180eᠭ \u180e ",
    "🦙 👨‍👩‍👧‍👦🇩🇪 ❤️❤️ 👍🏽!",
    "café cafe\u0301 A\u030a \u212b ﬁ",
    "a\u00a0b\u2003\u2003c\u3000\u2028d\x85e\u200b\ufeff \x00!\x04!\x1f\x7f",
    "def f(x):\n\treturn x**2  # ok\n\n\n    camelCaseHTTP/2 //\n",
    "▁marked ▁▁ text",
    " " * 300 + "x" + "=" * 300 + "\n" * 40 + "a" * 501,
    "<s>one</s> two <|im_start|><|im_end|>\n<|endoftext|> <think> <|im_ <0x41>",
]


def texts(count):
    """The texts above, and seeded mixtures of their parts."""
    draw = random.Random(0)
    whole = " ".join(text[:80] for text in TEXTS)

    def part():
        start = draw.randrange(len(whole))
        return whole[start : start + draw.randrange(1, 9)] + " " * draw.choice([0, 0, 1, 3])

    return TEXTS + ["".join(part() for _ in range(draw.randrange(1, 12))) for _ in range(count)]


class Error(ctypes.Structure):
    _fields_ = (("code", c_int32), ("message", ctypes.c_char * 476), ("reserved", c_uint64 * 4))


class Tokens(ctypes.Structure):
    _fields_ = (
        ("ids", POINTER(c_int32)),
        ("answers", POINTER(c_bool)),
        ("count", c_size_t),
        ("rest", c_uint64 * 5),
    )


class Options(ctypes.Structure):
    _fields_ = (("no_start", c_bool), ("no_special", c_bool), ("reserved", c_uint64 * 4))


class Message(ctypes.Structure):
    _fields_ = (("role", c_char_p), ("content", c_char_p), ("reserved", c_uint64 * 4))


class Tokenizer:
    def __init__(self, path):
        self.c = ctypes.CDLL(LIBRARY)
        self.c.plan_tokenizer_open.restype = self.c.plan_text_stream_new.restype = c_void_p
        self.c.plan_text_stream_add.restype = c_void_p
        err = Error()
        self.handle = c_void_p(self.c.plan_tokenizer_open(str(path).encode(), byref(err)))
        if not self.handle:
            raise ValueError(err.message.decode())

    def call(self, function, *arguments):
        tokens, err = Tokens(), Error()
        if function(self.handle, *arguments, byref(tokens), byref(err)):
            raise ValueError(err.message.decode())
        result = tokens.ids[: tokens.count], tokens.answers[: tokens.count]
        self.c.plan_tokens_free(byref(tokens))
        return result

    def encode(self, text, **options):
        data = text.encode()
        settings = byref(Options(**options))
        return self.call(self.c.plan_tokenize, data, c_size_t(len(data)), settings)[0]

    def chat(self, messages):
        """The tokens, and for each whether it is part of an answer."""
        items = [Message(m["role"].encode(), m["content"].encode()) for m in messages]
        array = (Message * len(items))(*items)
        return self.call(self.c.plan_tokenize_chat, array, c_size_t(len(items)))

    def decode(self, tokens):
        """Raises if a token's text is not whole characters."""
        stream = c_void_p(self.c.plan_text_stream_new(self.handle, True, None))
        text, length = "", c_size_t()
        for token in [*tokens, -1]:
            data = self.c.plan_text_stream_add(stream, token, byref(length))
            text += ctypes.string_at(data, length.value).decode()
        self.c.plan_text_stream_free(stream)
        return text


def rendered(template, messages, start, end):
    """What Jinja makes of a chat, with transformers' settings."""
    jinja = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    asks = messages[-1]["role"] != "assistant"
    return jinja.from_string(template).render(
        messages=messages, bos_token=start, eos_token=end, add_generation_prompt=asks
    )
