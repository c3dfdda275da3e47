"""T5 and Whisper give the logits, the features and the texts of transformers."""

import copy
import json
import wave

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from tiny_models import END, VOCABULARY, edit_json, random_ids, save_byte_tokenizer

# f32 sums in another order, through at most 16 layers, against the largest output.
TOLERANCE = 1e-4
T5_SIZES = {"d_model": 48, "d_kv": 10, "d_ff": 72, "num_layers": 2, "num_heads": 3, "decoder_start_token_id": 7}
T5_KINDS = {
    "original": {},
    "gated": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
    "few buckets": {"relative_attention_num_buckets": 10, "relative_attention_max_distance": 21},
}
WHISPER = "openai/whisper-tiny"
PROMPT = "translate English to German: The lighthouse keeper counted the ships that winter."


def load(folder):
    kind = transformers.AutoConfig.from_pretrained(folder).architectures[0]
    return getattr(transformers, kind).from_pretrained(folder, dtype=torch.float32).eval()


def save_t5(folder, **settings):
    torch.manual_seed(1)
    config = transformers.T5Config(vocab_size=VOCABULARY, eos_token_id=END, **T5_SIZES | settings)
    model = transformers.T5ForConditionalGeneration(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(float(parameter.ndim == 1), 1 if "attention_bias" in name else 0.15)
    model.save_pretrained(folder)
    save_byte_tokenizer(folder)
    return load(folder)


def text_feed(batch, length, answer_length):
    ids = random_ids(batch, length)
    mask = np.ones_like(ids)
    mask[-1, length // 2 + 1 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": random_ids(batch, answer_length)[:, ::-1]}


def outputs_of(planish, model, feed):
    flags = []
    for name, array in feed.items():
        np.save(planish.scratch / f"{name}.npy", np.ascontiguousarray(array))
        flags += ["--input", f"{name}={planish.scratch}/{name}.npy"]
    planish("run", model, *flags, "-o", planish.scratch / "out.npz")
    return dict(np.load(planish.scratch / "out.npz"))


def check_outputs(planish, folder, model, feeds, exported):
    planish("export", folder, "-o", exported)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported)
    names = ["logits", "encoder_last_hidden_state"]
    for feed in feeds:
        tensors = {name: torch.as_tensor(array.copy()) for name, array in feed.items()}
        with torch.no_grad():
            expected = model(**{name: x.to(model.dtype) if x.is_floating_point() else x for name, x in tensors.items()})
        for actual in outputs_of(planish, folder, feed), dict(zip(names, session.run(names, feed), strict=True)):
            for name in names:
                assert np.abs(actual[name] - expected[name].numpy()).max() < TOLERANCE * expected[name].abs().max()


def check_answer(planish, folder, model, count):
    result = planish.json("run", folder, "-p", PROMPT, "--raw", "-n", count)
    expected = model.generate(torch.tensor([result["prompt_ids"]]), max_new_tokens=count, do_sample=False)
    assert result["ids"] == expected[0, 1:].tolist()
    return result


def fallbacks(planish, *arguments):
    planish("run", *arguments, "--profile", planish.scratch / "profile.json")
    operators = json.loads((planish.scratch / "profile.json").read_text())["operators"]
    return [operator["name"] for operator in operators if operator["fallback"]]


@pytest.mark.parametrize("kind", T5_KINDS)
def test_t5(planish, tmp_path, kind):
    model = save_t5(tmp_path, **T5_KINDS[kind])
    check_outputs(planish, tmp_path, model, [text_feed(2, 150, 140), text_feed(1, 1, 1)], tmp_path / "model.onnx")
    check_answer(planish, tmp_path, model, 150)


@pytest.mark.parametrize("name", ["google/flan-t5-small", pytest.param("google-t5/t5-small", marks=pytest.mark.full)])
def test_real_t5(planish, hub_model, tmp_path, name):
    model = load(hub_model(name))
    check_outputs(planish, name, model, [text_feed(2, 140, 135)], tmp_path / "model.onnx")
    result = check_answer(planish, name, model, 60)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert result["prompt_ids"] == tokenizer(PROMPT).input_ids
    assert planish("run", name, "-p", PROMPT).stdout == tokenizer.decode(result["ids"], skip_special_tokens=True) + "\n"
    assert fallbacks(planish, name, "-p", PROMPT) == []


def test_t5_is_quantized_and_judged_on_its_own_answers(planish, tmp_path):
    save_t5(tmp_path)
    (tmp_path / "prompts.txt").write_text("".join(f"prompt number {n}\n\n" for n in range(25)))
    flags = ["--calib", tmp_path / "prompts.txt", "--activations", "int8", "-o", tmp_path / "t5.planish"]
    assert "Leave out --calib" in planish.error("quantize", tmp_path, *flags, "--dry-run", status=2)
    report = planish.json("quantize", tmp_path, *flags)
    assert report["count"] == 5 and 0 < report["relative_error"] < 0.1
    assert len(planish.json("run", tmp_path / "t5.planish", "-p", "Hi", "-n", 5, "--ignore-eos")["ids"]) == 5
    assert "takes no sound" in planish.error("run", tmp_path, "--audio", "a.wav", status=2)
    assert "too long" in planish.error("run", tmp_path, "--raw", "-p", "a" * 9000)
    edit_json(tmp_path / "config.json", relative_attention_max_distance=16)
    assert "relative_attention_max_distance" in planish.error("inspect", tmp_path)


def test_t5_knows_its_vocabulary(planish, tmp_path):
    save_t5(tmp_path)
    assert planish.json("inspect", tmp_path)["vocabulary"] == VOCABULARY
    np.save(tmp_path / "ids.npy", [[1, 2]])
    np.save(tmp_path / "labels.npy", [[1, -100]])
    inputs = {"input_ids": "ids", "attention_mask": "ids", "decoder_input_ids": "labels"}
    flags = [f"--input={name}={tmp_path}/{file}.npy" for name, file in inputs.items()]
    assert "-100" in planish.error("run", tmp_path, *flags)


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16)


def write_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype(np.int16).tobytes())
    return path


@pytest.fixture(scope="module")
def whisper(hub_model):
    return load(hub_model(WHISPER)), transformers.AutoProcessor.from_pretrained(WHISPER)


def check_transcript(planish, whisper, path, *flags, **options):
    model, processor = whisper
    samples = np.float32(read_wav(path)) / 32768
    if len(samples) > 30 * 16000:
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt", truncation=False, padding="longest")
        options["return_timestamps"] = True
    else:
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt")
    expected = [id for id in model.generate(**inputs, **options)[0].tolist() if id < model.config.eos_token_id]
    result = planish.json("run", WHISPER, "--audio", path, *flags)
    assert (result["ids"], result["text"]) == (expected, processor.tokenizer.decode(expected).lstrip())
    return result


def test_whisper_on_tensors(planish, whisper, tmp_path):
    features = np.random.default_rng(1).normal(0, 0.3, (2, 80, 3000)).astype(np.float32)
    feed = {"input_features": features, "decoder_input_ids": random_ids(2, 70)}
    # In f64, since on noise a few frames magnify rounding, and PyTorch's own would use up most of the tolerance.
    check_outputs(planish, WHISPER, copy.deepcopy(whisper[0]).double(), [feed], tmp_path / "model.onnx")


def test_whisper_on_a_chirp(planish, whisper, tmp_path):
    path = write_wav(tmp_path / "a.wav", 9000 * np.sin(np.arange(40000) ** 2 / 1e5))
    check_transcript(planish, whisper, path, "--language", "en", language="en")
    assert fallbacks(planish, WHISPER, "--audio", path) == []


def test_a_fine_tuned_whisper_names_its_language_in_english(planish, whisper, tmp_path):
    model, processor = whisper
    sizes = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "max_target_positions": 6}
    tuned = type(model)(transformers.WhisperConfig.from_dict(model.config.to_dict() | sizes))
    tuned.generation_config = copy.deepcopy(model.generation_config)
    tuned.generation_config.language = "hindi"
    tuned.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    request = ["run", tmp_path, "--audio", write_wav(tmp_path / "a.wav", np.zeros(100))]
    assert planish.json(*request)["language"] == "hi"
    assert planish.json(*request, "--language", "Haitian Creole")["language"] == "ht"
    edit_json(tmp_path / "generation_config.json", drop=["language", "forced_decoder_ids"])
    edit_json(tmp_path / "config.json", forced_decoder_ids=[[1, tuned.generation_config.lang_to_id["<|sw|>"]]])
    assert planish.json(*request)["language"] == "sw"


@pytest.mark.full
def test_whisper_on_speech(planish, whisper, data_dir, tmp_path):
    clips = sorted((data_dir / "speech").glob("*.wav"))
    assert {check_transcript(planish, whisper, clip)["language"] for clip in clips} == {"en"}
    check_transcript(planish, whisper, clips[0], "--language", "de", "--translate", language="de", task="translate")
    check_transcript(planish, whisper, write_wav(tmp_path / "long.wav", np.concatenate(list(map(read_wav, clips)))))

    jfk = read_wav(data_dir / "speech/jfk.wav")
    faster = np.fft.irfft(np.fft.rfft(jfk), len(jfk) * 3) * 2
    stereo = write_wav(tmp_path / "stereo.wav", np.stack([faster, faster], 1), 48000)
    report = planish.json("quantize", WHISPER, "--data", data_dir / "speech", "-o", tmp_path / "whisper.planish")
    print({key: report[key] for key in ("bytes", "top1_agreement", "kl")})
    for model in WHISPER, tmp_path / "whisper.planish":
        assert "ask not what your country can do for you" in planish("run", model, "--audio", stereo).stdout


def test_bad_requests_to_whisper(planish, whisper, tmp_path):
    path = write_wav(tmp_path / "a.wav", np.zeros(100))
    assert "one of: af" in planish.error("run", WHISPER, "--audio", path, "--language", "klingon", status=2)
    assert "--stop" in planish.error("run", WHISPER, "--audio", path, "--stop", ".", status=2)
    assert "context holds 2" in planish.error("run", WHISPER, "--audio", path, "--context", 2)
    assert "takes sound" in planish.error("run", WHISPER, "-p", "Hi", status=2)
    assert "holds no sound" in planish.error("run", WHISPER, "--audio", write_wav(path, np.zeros(0)))
    path.write_text("not a sound")
    assert f"cannot read the audio {path}" in planish.error("run", WHISPER, "--audio", path)
