"""Small random encoders of text and images, written by transformers."""

import string

import onnxruntime
import torch
import transformers
from framework_models import assert_close

import planish

POSITIONS = 40
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, ".", ",", "?"]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
LAYERS = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {"vocab_size": len(WORDS), "max_position_embeddings": POSITIONS}
SIZES = {
    "bert": LAYERS | TEXT,
    "roberta": LAYERS | TEXT | {"type_vocab_size": 1, "layer_norm_eps": 1e-2},
    "xlm-roberta": LAYERS | TEXT | {"pad_token_id": 0, "hidden_act": "relu"},
    "distilbert": TEXT | {"dim": 32, "hidden_dim": 48, "n_layers": 2, "n_heads": 4},
    "vit": LAYERS | {"image_size": 32, "patch_size": 8},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]},
}


def randomized(module):
    """The usual initial values would hide a dropped bias or gain, and make attention nearly uniform."""
    torch.manual_seed(1)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point():
                spread = 1 / tensor[0].numel() ** 0.5 if tensor.ndim == 4 else 0.2
                tensor.normal_(1.0 if tensor.ndim == 1 and name.endswith("weight") else 0.0, spread)
    return module.eval()


def save_encoder(folder, name, **settings):
    kind = getattr(transformers, name)
    module = randomized(kind(kind.config_class(**SIZES[kind.config_class.model_type] | settings)))
    module.save_pretrained(folder)
    if module.main_input_name == "input_ids":
        transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)
    return module


def token_inputs(model):
    """Padded at either end."""
    ids = torch.randint(2, len(WORDS), (3, 30), generator=torch.Generator().manual_seed(2))
    ids[1, 20:] = ids[2, :4] = 1
    inputs = {"input_ids": ids, "attention_mask": (ids != 1).long(), "token_type_ids": ids % 2}
    return {port.name: inputs[port.name] for port in model.inputs}


def assert_runs_and_exports(model: planish.Model, inputs, expected, folder, share=1e-5):
    """`expected` has the outputs by name."""
    model.save(folder / "exported.onnx")
    session = onnxruntime.InferenceSession(folder / "exported.onnx")
    exported = session.run(list(expected), {name: tensor.numpy() for name, tensor in inputs.items()})
    outputs = model.run(inputs)
    assert list(outputs) == list(expected)
    for (name, wanted), other in zip(expected.items(), exported, strict=True):
        assert_close(outputs[name], wanted, share)
        assert_close(other, wanted, share)
    (folder / "exported.onnx").unlink()
