"""Token ids and decoded text equal those of the `tokenizers` library."""

import json
import random
import shutil
import sys
from pathlib import Path

import huggingface_hub
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

HUB_MODELS = ["openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
BERT_MODELS = ["google-bert/bert-base-uncased", "google-bert/bert-base-cased", "Xenova/all-MiniLM-L6-v2"]
UNIGRAM_MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
LARGE_MODELS = ["FacebookAI/xlm-roberta-base", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
PUBLISHED = BERT_MODELS + UNIGRAM_MODELS + LARGE_MODELS
CORPORA = ["texts/frankenstein.txt", "texts/udhr.txt", "wikitext2/test.txt"]

AWKWARD = [
    "",
    " ",
    "  leading and trailing  ",
    "\n\n\r\n\t \x0b\x0c a\r",
    "It's I'LL we'Ve they'D 'ſ don’t",
    "1 22 333 4444 55555 3.14159 ١٢٣٤ ½ Ⅷ x²  12\n\n34",
    "nul\x00 del\x7f \x1c\x1f \x85 \xa0 \u180e \u200b \u2028 \u3000 \ufeff \ufffd \U0010ffff",
    "e\u0301 é A\u030a \u212b ﬁ ｆｕｌｌ \u1112\u1161\u11ab 한 가\u11a7 q\u0307\u0323 İı ΟΔΟΣ ß",
    "👩‍👩‍👧‍👦 🇳🇴 👍🏽 a🩷b \U00031350漢 \U0001e4d0\U0001e4f1 \u1c89",
    "日本語のテキスト、中文。ภาษาไทย हिन्दी עברית العربية",
    "def f(x):\n\treturn {'a': x**2}  # $5+$6=^_^\n\n\n    pass//\r\n",
    "<|endoftext|><|im_start|>user <|im_end|> <|im_end <s>word</s> <s> <s><s>",
    "<s> starts with a token",
    "a <mask> b  <mask>c <end>  \n d<end><end> cat concat cat_ (cat) écat CAT <0x41>",
    "▁already▁▁marked ▁ Ġ Ċ",
    "[CLS] un##able ## [MASK][mask] do not , n't . \U0002b820\U0002b920 \ue000 \u0378 " + "a" * 100 + " " + "a" * 101,
]
LONG_RUNS = [
    "a" * 100_000,
    "\n" * 100_000,
    " " * 100_000 + "x",
    "1" * 50_000,
    "ab " * 30_000,
    "e" + "\u0301\u0323" * 20_000,
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def training_text():
    common = "the of and to in that it was for with as his be at by not this but from they have aaaa "
    words = " ".join([common * 5, *AWKWARD[2:6], *AWKWARD[9:11]]).split(" ")
    rng = random.Random(1)
    return [" ".join(rng.choices(words, k=12)) for _ in range(300)]


def train(tokenizer, **options):
    tokenizer.train_from_iterator(training_text(), trainers.BpeTrainer(vocab_size=900, show_progress=False, **options))
    tokenizer.add_special_tokens(["<s>", "</s>", AddedToken("<mask>", lstrip=True), AddedToken("<end>", rstrip=True)])
    tokenizer.add_tokens([AddedToken("cat", single_word=True, normalized=False), AddedToken("pass", normalized=True)])
    return tokenizer


def bos_processor(tokenizer):
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])


def llama2(prepend_scheme=None):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre.Metaspace()
    layout = json.loads(train(tokenizer, special_tokens=["<unk>", *BYTE_TOKENS], limit_alphabet=70).to_str())
    layout["added_tokens"] = [token for token in layout["added_tokens"] if token["content"] not in BYTE_TOKENS]
    layout["pre_tokenizer"] = None
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    if prepend_scheme:
        tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=prepend_scheme, split=False)
    else:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.post_processor = bos_processor(tokenizer)
    return tokenizer


def byte_level(words, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    tokenizer.pre_tokenizer = pre.Sequence(
        [pre.Split(Regex(words), "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())


def llama3():
    tokenizer = byte_level(LLAMA3_WORDS, ignore_merges=True)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), bos_processor(tokenizer)])
    layout = json.loads(tokenizer.to_str())
    del layout["model"]["merges"][-100:]  # so that only ignore_merges reaches these tokens
    return Tokenizer.from_str(json.dumps(layout))


def qwen2():
    tokenizer = byte_level(LLAMA3_WORDS.replace("{1,3}", ""))
    tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def affixed(decoder, **affix):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", **affix))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase(), normalizers.Strip()]
    )
    tokenizer.pre_tokenizer = pre.Whitespace()
    tokenizer.decoder = decoder
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    return train(tokenizer, special_tokens=["<unk>", "<s>", "</s>"], limit_alphabet=60, **affix)


def metaspace():
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return train(tokenizer, special_tokens=["<unk>"], limit_alphabet=60)


def unigram_with_bytes():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre.Metaspace()
    tokenizer.train_from_iterator(training_text(), trainers.UnigramTrainer(vocab_size=300, show_progress=False))
    pieces = [
        ("<unk>", 0),
        *((token, 0) for token in BYTE_TOKENS[:0xF0]),
        *json.loads(tokenizer.to_str())["model"]["vocab"],
    ]
    tokenizer.model = models.Unigram([tuple(piece) for piece in pieces], 0, byte_fallback=True)
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Metaspace()])
    return tokenizer


MAIN_STYLES = {"llama2": llama2, "llama2-metaspace": lambda: llama2("first"), "llama3": llama3, "qwen2": qwen2}
OTHER_STYLES = {
    "no-dummy-space": lambda: llama2("never"),
    "metaspace": metaspace,
    "unigram-bytes": unigram_with_bytes,
    "suffix": lambda: affixed(decoders.BPEDecoder("</w>"), end_of_word_suffix="</w>"),
    "prefix": lambda: affixed(decoders.WordPiece(), continuing_subword_prefix="##"),
}


def published(name):
    try:
        return Tokenizer.from_file(huggingface_hub.hf_hub_download(name, "tokenizer.json"))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    folders = {}

    def get(name, hub_model):
        if name in HUB_MODELS:
            return Path(hub_model(name))
        if name not in folders:
            tokenizer = published(name) if name in PUBLISHED else (MAIN_STYLES | OTHER_STYLES)[name]()
            folders[name] = tmp_path_factory.mktemp("tokenizer")
            tokenizer.save(str(folders[name] / "tokenizer.json"))
        return folders[name]

    return get


def first_difference(left, right):
    at = next((at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), min(len(left), len(right)))
    return at, left[max(at - 3, 0) : at + 5], right[max(at - 3, 0) : at + 5]


@pytest.fixture
def check(planish, tmp_path):
    def compare(folder, texts, reference=None):
        reference = reference or Tokenizer.from_file(str(folder / "tokenizer.json"))
        reference.no_padding()
        reference.no_truncation()
        for text, encoding in zip(texts, reference.encode_batch_fast(texts), strict=True):
            (tmp_path / "text.txt").write_bytes(text.encode())
            result = planish.json("tokenize", folder, "-f", tmp_path / "text.txt")
            ids = encoding.ids
            for field, expected in (("ids", ids), ("text", reference.decode(ids, skip_special_tokens=False))):
                if result[field] != expected:  # pytest's own comparison would take minutes
                    pytest.fail(f"{field} of {text[:60]!r}: {first_difference(result[field], expected)}")

    return compare


@pytest.mark.parametrize("name", [*HUB_MODELS, *BERT_MODELS, *UNIGRAM_MODELS, *MAIN_STYLES, *OTHER_STYLES])
def test_awkward_strings(check, folder_of, hub_model, name):
    check(folder_of(name, hub_model), AWKWARD)


@pytest.mark.parametrize("name", [HUB_MODELS[0], BERT_MODELS[0], UNIGRAM_MODELS[0], "llama2", "qwen2"])
def test_long_runs(check, folder_of, hub_model, name):
    check(folder_of(name, hub_model), LONG_RUNS)


@pytest.mark.parametrize("name", [*HUB_MODELS, *BERT_MODELS, UNIGRAM_MODELS[1], *MAIN_STYLES])
def test_corpora(check, folder_of, hub_model, data_dir, name):
    corpora = CORPORA + ["wikitext2/valid.txt"] * (name == HUB_MODELS[0])
    check(folder_of(name, hub_model), [(data_dir / corpus).read_bytes().decode() for corpus in corpora])


@pytest.mark.parametrize("name", [LARGE_MODELS[0], pytest.param(LARGE_MODELS[1], marks=pytest.mark.full)])
def test_multilingual_unigram(check, folder_of, hub_model, data_dir, name):
    check(folder_of(name, hub_model), ["".join(AWKWARD + [(data_dir / corpus).read_text() for corpus in CORPORA[:2]])])


def test_sentencepiece_maps_every_character_as_the_reference_does(check, tmp_path):
    characters = [*map(chr, range(0xD800)), *map(chr, range(0xE000, 0x20000))]
    text = " ".join(characters) + "".join(character + "\u0301" for character in characters[:0x3400])
    check(save_word_marker(tmp_path, pre.Split(" ", "isolated"), published(UNIGRAM_MODELS[0]).normalizer), [text])


VOCABULARY_FILES = [
    ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["vocab.txt"]),
    ("dslim/bert-base-NER", ["vocab.txt"]),
    ("FacebookAI/roberta-base", ["vocab.json", "merges.txt"]),
    ("openai-community/gpt2", ["vocab.json", "merges.txt"]),
    ("google-t5/t5-small", ["spiece.model"]),
    pytest.param(LARGE_MODELS[0], ["sentencepiece.bpe.model"], marks=pytest.mark.full),
]


@pytest.mark.parametrize(("name", "files"), VOCABULARY_FILES)
def test_checkpoints_without_a_tokenizer_json(check, tmp_path, name, files):
    (folder := tmp_path / "model").mkdir()
    try:
        for file in ["config.json", "tokenizer_config.json", *files]:
            shutil.copy(huggingface_hub.hf_hub_download(name, file), folder)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    if files == ["vocab.txt"]:
        size = len((folder / "vocab.txt").read_bytes().splitlines())
        (folder / "added_tokens.json").write_text(json.dumps({"concat": size + 1, "<end>": size}))
    # transformers makes RoBERTa's mask without the lstrip that it was trained with.
    reference = published(name) if "roberta" in name else AutoTokenizer.from_pretrained(folder).backend_tokenizer
    check(folder, ["".join(AWKWARD) + " <extra_id_0> <extra_id_99><pad>"], reference)


def save_word_marker(folder, pre_tokenizer, normalizer=None):
    """Saves a tokenizer with a token for each byte, and another for each byte that ends a word."""
    alphabet = sorted(pre.ByteLevel.alphabet())
    vocabulary = {token: index for index, token in enumerate(alphabet + [byte + "|" for byte in alphabet])}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], end_of_word_suffix="|"))
    tokenizer.pre_tokenizer = pre.Sequence([pre_tokenizer, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    tokenizer.normalizer = normalizer
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


PATTERNS = [
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t)?|\s*[\r\n/]+",
    r"[!\"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+| ?[\p{P}\p{S}]+[\r\n]*|[一-龥぀-ゟ゠-ヿ]+",
    r"[\p{Han}]+|[\p{Lu}\p{Lo}\p{M}&&[^\p{Han}]]+",
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
    r"\s+$|^\w|\d{1,2}+",
    r"\b\h{,2}|[\W\d]{2}?x|\u00e9|\x41|[^\S\n]+",
    r"(?i)it'|(?m:a.)|\P{L}\p{^N}",
    r"a*",
]
BEHAVIOURS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PRE_TOKENIZERS = [
    *(pre.Split(Regex(pattern), "isolated") for pattern in PATTERNS),
    *(pre.Split(" ", behaviour, invert) for behaviour in BEHAVIOURS for invert in (False, True)),
    *(pre.Split(Regex(r"\d*"), behaviour) for behaviour in BEHAVIOURS),
    pre.Sequence([pre.Punctuation("contiguous"), pre.ByteLevel(add_prefix_space=True), pre.Digits(False)]),
    pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace(prepend_scheme="first")]),
    pre.CharDelimiterSplit("é"),
    pre.Digits(True),
    pre.Whitespace(),
]


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=str)
def test_pre_tokenizers(check, tmp_path, pre_tokenizer):
    check(save_word_marker(tmp_path, pre_tokenizer), ["".join(AWKWARD), "".join(AWKWARD[4:])])


@pytest.mark.parametrize("off", ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"])
def test_each_switch_of_berts_normalizer(check, tmp_path, off):
    normalizer = normalizers.BertNormalizer(**{off: False})
    check(save_word_marker(tmp_path, pre.BertPreTokenizer(), normalizer), ["".join(AWKWARD).replace("\u1c89", "")])


def test_characters_are_classed_as_in_the_reference(check, tmp_path):
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, sys.maxunicode, 251)]))
    classes = r"\p{Lu}+|\p{Ll}+|\p{L}+|\p{N}+|\p{M}+|\p{P}+|\p{S}+|\s+"
    check(save_word_marker(tmp_path, pre.Split(Regex(classes), "isolated")), [text])


@pytest.mark.parametrize("with_table", [True, False])
def test_tokens_that_only_the_config_files_add(check, folder_of, hub_model, tmp_path, with_table):
    folder = shutil.copytree(folder_of("llama3", hub_model), tmp_path / "model")
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eos>", "bos_token": "<bos>"}
    config["additional_special_tokens"] = ["<extra>"]
    if with_table:
        config["added_tokens_decoder"] = {
            "10000": {"content": "<later>", "special": False},
            "9999": {"content": "<tool>", "special": True, "lstrip": True},
            "3": {"content": "</s>", "special": True, "rstrip": True},
        }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "special_tokens_map.json").write_text(json.dumps({"pad_token": {"content": "<pad>", "lstrip": True}}))
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    check(folder, ["a <eos> <bos> <extra> <later> <tool> </s> <pad> b"], reference)
