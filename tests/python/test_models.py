"""A small published model, end to end, through the back end's registered name."""

import copy

import torch
import transformers

from kiln import torch_backend


@torch.no_grad()
def test_distilgpt2_generates_the_same_text():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The potter opened the kiln and", return_tensors="pt")
    compiled = copy.copy(model)
    compiled.forward = torch.compile(compiled.forward, backend="kiln")
    options = {"max_new_tokens": 12, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}

    with torch_backend.profile() as report:
        got = compiled.generate(**prompt, **options)
    wanted = model.generate(**prompt, **options)
    assert got.sequences.tolist() == wanted.sequences.tolist()
    torch.testing.assert_close(got.logits, wanted.logits, rtol=0, atol=1e-3)
    assert report.kiln["attention"].count == 6 * 12
    assert not {"mm", "addmm", "tanh", "native_layer_norm"} & set(report.pytorch)
