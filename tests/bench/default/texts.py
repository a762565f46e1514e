"""Six kinds of text that people wrote, in three splits that share no document.

`varied` calibrates, `validation` is for tuning defaults, and `test` is only for the table. The
prose is the novels in tests/data. The rest is by the authors of the Debian packages that
`need_texts` in tools/setup.sh unpacks, each under the licence in its usr/share/doc/*/copyright.
"""

import html
import re
from functools import cache

from support import CORPORA, ROOT

UNPACKED = ROOT / ".tools/texts/usr"
KINDS = ("prose", "code", "manuals", "maths", "tables", "languages")
LENGTH = 256  # tokens in a sample
PASSAGE = 2400  # characters, which are more than that in any tokenizer


def read(pattern):
    paths = sorted(UNPACKED.glob(pattern))
    assert paths, f"{UNPACKED} has no {pattern}. These documents are those of Debian 12."
    return paths[0].read_text()


def paragraphs(text, wanted):
    return "\n\n".join(filter(wanted, re.split(r"\n\s*\n", text)))


def novels(name, start=0.0, end=1.0):
    text = (CORPORA / f"prose-{name}.txt").read_text()
    return text[int(start * len(text)) : int(end * len(text))]


def python(path):
    return read(f"lib/python3/dist-packages/{path}")


def example(package, name):
    return read(f"share/doc/{package}/examples/{name}")


def pari(name):
    """The paragraphs of TeX that have formulas and no sessions at the prompt."""
    text = read(f"share/pari/doc/{name}.tex")
    return paragraphs(text, lambda each: each.count("$") >= 8 and "bprog" not in each)


def gap(package, chapter):
    """The running text, without its colours and the spaces that justify it."""
    text = re.sub(r"\x1b\[[\d;]+[XY]", "", read(f"share/gap/pkg/{package}/doc/chap{chapter}.txt"))
    text = paragraphs(text, lambda each: len(each) > 150 and "gap>" not in each)
    return re.sub(r"(?m)^ ", "", re.sub(" +", " ", text))


def handbook(language, *pages):
    """The paragraphs of The Debian Administrator's Handbook that have been translated."""

    def paragraphs_in(language):
        for page in pages:
            source = read(f"share/doc/debian-handbook/html/{language}/{page}.html")
            for found in re.findall(r'(?s)<div class="para">(.*?)</?div', source):
                yield " ".join(html.unescape(re.sub("<[^>]*>", "", found)).split())

    english = set(paragraphs_in("en-US"))
    kept = (each for each in paragraphs_in(language) if each not in english)
    return "\n\n".join(each for each in kept if len(re.findall(r"\b(the|and|of)\b", each)) < 2)


def sayings(path):
    return read(f"share/games/fortunes/{path}").replace("\n%\n", "\n\n")


@cache
def documents():
    """By kind, then by split."""
    project = ("the-debian-project", "sect.foundation-documents", "sect.debian-internals")
    installing = ("installation", "sect.installation-steps")
    helping = ("solving-problems", "sect.common-procedures", "sect.how-to-migrate")
    return {
        "prose": {
            "varied": [novels("calibration", end=0.5)],
            "validation": [novels("calibration", start=0.5)],
            "test": [novels("test")],
        },
        "code": {
            "varied": [python("statsmodels/iolib/summary2.py"), example("libpng-dev", "pngtest.c")],
            "validation": [python("sympy/printing/latex.py"), example("zlib1g-dev", "gun.c")],
            "test": [python("paramiko/auth_handler.py"), example("zlib1g-dev", "gzappend.c")],
        },
        "manuals": {
            "varied": [read("share/perl/*/pod/perlsyn.pod"), read("share/vim/*/doc/usr_41.txt")],
            "validation": [
                read("share/doc/git-doc/gitattributes.txt"),
                read("share/perl/*/pod/perlrun.pod"),
            ],
            "test": [
                read("share/doc/git-doc/user-manual.txt"),
                read("share/vim/*/doc/editing.txt"),
            ],
        },
        "maths": {
            "varied": [pari("usersch3"), gap("guava", 5)],
            "validation": [pari("tutorial"), gap("guava", 7)],
            "test": [pari("tutorial-mf"), gap("toric", 1)],
        },
        "tables": {
            "varied": [
                python("statsmodels/datasets/fertility/fertility.csv"),
                read("share/iso-codes/json/iso_639-3.json"),
                python("vega_datasets/_data/stocks.csv"),
            ],
            "validation": [
                python("statsmodels/datasets/macrodata/macrodata.csv"),
                python("vega_datasets/_data/barley.json"),
                read("share/iso-codes/json/iso_3166-2.json"),
            ],
            "test": [
                python("vega_datasets/_data/airports.csv"),
                python("vega_datasets/_data/cars.json"),
                python("vega_datasets/_data/seattle-weather.csv"),
            ],
        },
        "languages": {
            "varied": [
                handbook(language, *project)
                for language in "ru-RU de-DE zh-CN es-ES ja-JP fr-FR ar-MA it-IT".split()
            ],
            "validation": [
                *(handbook(language, *installing) for language in ("zh-CN", "ja-JP", "ar-MA")),
                handbook("fr-FR", *installing),
                *map(sayings, ("ru/education", "es/sentimientos.fortunes")),
            ],
            "test": [
                *(handbook(language, *helping) for language in ("zh-CN", "ja-JP", "ar-MA")),
                *map(sayings, ("ru/knowledge", "de/zitate", "es/sabiduria.fortunes")),
            ],
        },
    }


def passages(sources, count):
    """From each document in turn, at even distances that keep clear of its licence at the top."""
    rounds = -(-count // len(sources))
    for index in range(count):
        text = sources[index % len(sources)]
        place = (index // len(sources) + 1) * (len(text) - PASSAGE) // (rounds + 1)
        assert place > 0, f"too short a document: {text[:80]}"
        line = text.find("\n", place, place + PASSAGE // 4)
        yield text[max(place, line) :].lstrip("\n")[:PASSAGE]


def samples(tokenizer, split, count):
    """By kind, `count` lists of LENGTH ids."""
    found = {}
    for kind in KINDS:
        texts = list(passages(documents()[kind][split], count))
        encoded = tokenizer.encode_batch(texts, add_special_tokens=False)
        found[kind] = [each.ids[:LENGTH] for each in encoded]
        assert all(len(ids) == LENGTH for ids in found[kind]), kind
    return found


def interleaved(tokenizer, split, count):
    """`count` samples in all, of each kind in turn."""
    kinds = samples(tokenizer, split, -(-count // len(KINDS))).values()
    return [ids for turn in zip(*kinds, strict=True) for ids in turn][:count]


def running(tokenizer, split, count):
    """One text for llama.cpp to tokenize, whose chunks of LENGTH are `count` of each kind in a row.

    Each passage is cut where its chunk ends in the whole text, so that tokens which merge at a
    joint do not shift all the chunks after it. The last is left whole, to have some to spare.
    """
    text = ""
    chosen = [each for kind in KINDS for each in passages(documents()[kind][split], count)]
    for chunks, passage in enumerate(chosen[:-1], 1):
        text += passage
        offsets = tokenizer.encode(text, add_special_tokens=False).offsets
        text = text[: offsets[chunks * LENGTH][0]]
    return text + chosen[-1]
