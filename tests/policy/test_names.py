from hypothesis import given
from hypothesis import strategies as st

from modelintake.core import names
from modelintake.core.model import digest_of
from modelintake.core.text import printable

ANY_TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from("-./: "))


@given(ANY_TEXT, ANY_TEXT, ANY_TEXT)
def test_any_text_makes_a_name(model, namespace, variant):
    name = names.make(model, namespace, variant)
    assert names.is_name(name) and name.isascii()
    assert names.make(*(names.split(name)[part] for part in (1, 0, 2))) == name


def test_names_in_other_scripts_stay_apart():
    assert names.make("模型") != names.make("助手")
    assert names.make("Modèle (1)") == "Modele-1"


@given(ANY_TEXT)
def test_any_text_can_be_shown(text):
    assert printable(text).isprintable() and printable(printable(text)) == printable(text)


def test_the_digest_is_the_documented_one():
    """Pins and ledgers hold digests, so this can never change. The value is from `printf | sha256sum`."""
    files = [("model.safetensors", "b" * 64), ("config.json", "a" * 64)]
    assert digest_of(files) == "0724bc4273185840e01bb5413ee038f7dc733d3001f07c01e9dd6a1ae4f22531"
