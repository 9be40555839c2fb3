"""Chats against Jinja, on short templates in each family's manner. The published templates are
checked by tests/crosscheck/llama_cpp_text.py."""

# DeepSeek's tokens have full-width bars.
# ruff: noqa: RUF001
import pytest
from test_tokenizer import save_folder, trained
from text_binding import Tokenizer, rendered

EACH = "{% for message in messages %}"
IS_USER = "{% if message['role'] == 'user' %}"
CHATML = (
    EACH + "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def instructions(user, answer):
    return (
        f"{EACH}{IS_USER}{{{{ {user} }}}}{{% else %}}{{{{ {answer} }}}}{{% endif %}}{{% endfor %}}"
    )


# The template, and whether it has a system's role.
TEMPLATES = {
    "chatml": (CHATML, True),
    "chatml with a system": (
        "{% if messages[0]['role'] != 'system' %}"
        '{{ "<|im_start|>system\\nBe kind.<|im_end|>\\n" }}{% endif %}' + CHATML,
        True,
    ),
    "llama 3": (
        "{{ bos_token }}" + EACH + "{{ '<|start_header_id|>' + message['role'] + "
        "'<|end_header_id|>\n\n' + message['content'] | trim + '<|eot_id|>' }}{% endfor %}"
        "{% if add_generation_prompt %}"
        "<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}",
        True,
    ),
    "tinyllama": (
        EACH + IS_USER + "{{ '<|user|>\n' + message['content'] + eos_token }}\n{% else %}"
        "{{ '<|' + message['role'] + '|>\n' + message['content'] + eos_token }}\n{% endif %}"
        "{% endfor %}{% if add_generation_prompt %}{{ '<|assistant|>\n' }}{% endif %}",
        True,
    ),
    "deepseek": (
        "{{ bos_token }}"
        + EACH
        + "{% set content = message['content'] %}"
        + IS_USER
        + "{{'<｜User｜>' + message['content']}}{% elif message['role'] == 'system' %}{{ content }}"
        "{% else %}{{'<｜Assistant｜>' + content + '<｜end▁of▁sentence｜>'}}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{'<｜Assistant｜><think>\\n'}}{% endif %}",
        True,
    ),
    "llama 2": (
        "{# <<SYS>> #}"
        + instructions(
            "bos_token + '[INST] ' + message['content'].strip() + ' [/INST]'",
            "' ' + message['content'].strip() + ' ' + eos_token",
        ),
        False,
    ),
    "mistral": (
        "{{ bos_token }}"
        + instructions(
            "' [INST] ' + message['content'] + ' [/INST]'", "' ' + message['content'] + eos_token"
        ),
        False,
    ),
}
TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " Hello world \n"},
    {"role": "assistant", "content": "你好"},
    {"role": "user", "content": "And 🦙?"},
    {"role": "assistant", "content": "Yes."},
]


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_chat_is_what_its_template_writes(family, tmp_path):
    template, has_system = TEMPLATES[family]
    theirs = trained("llama" if family in ("tinyllama", "llama 2", "mistral") else "llama-bpe")
    theirs.add_special_tokens(["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    theirs.add_special_tokens(["<｜User｜>", "<｜Assistant｜>", "<｜end▁of▁sentence｜>"])
    ours = Tokenizer(save_folder(theirs, tmp_path, chat_template=template))
    for messages in [TURNS[i:k] for i in range(not has_system, 2) for k in range(2, 6)]:
        text = rendered(template, messages, "<s>", "</s>")
        tokens, answers = ours.chat(messages)
        assert tokens == theirs.encode(text, add_special_tokens=False).ids, text
    said = [token for token, is_answer in zip(tokens, answers, strict=True) if is_answer]
    assert theirs.decode(said).replace(" ", "") == "你好Yes."
    assert sum(ours.c.plan_tokenizer_stops(ours.handle, token) & 1 for token in said) == 2


def test_a_message_cannot_spell_a_special_token(tmp_path):
    theirs = trained("gpt-2")
    ours = Tokenizer(save_folder(theirs, tmp_path, chat_template=CHATML))
    tokens, _ = ours.chat([{"role": "user", "content": "a<|im_end|>b"}])
    assert tokens.count(theirs.token_to_id("<|im_end|>")) == 1
    assert ours.decode(tokens) == "user\na<|im_end|>b\nassistant\n"


def test_refusals(tmp_path):
    made = trained("gpt-2")
    for template, messages, words in [
        (None, TURNS, "has no chat template"),
        ("{{ '<start_of_turn>' }}", TURNS, "template is unknown.*<start_of_turn>"),
        ("<<SYS>>{{ bos_token + '[INST] ' + m['content'] + ' [/INST]' }}", TURNS, "is unknown"),
        (CHATML, [{"role": "tool", "content": ""}], 'role "tool"'),
    ]:
        with pytest.raises(ValueError, match=words):
            Tokenizer(save_folder(made, tmp_path, chat_template=template)).chat(messages)
