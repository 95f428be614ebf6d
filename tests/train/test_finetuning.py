import json
import math
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest
import timm
import torch
from pandas.testing import assert_frame_equal
from PIL import Image
from safetensors.torch import load_file, save_file

import pcp_train
from pcp_priors import InputError
from pcp_train.features.backbone import Backbone
from pcp_train.finetuning import use_deterministic_kernels

COMMAND = [sys.executable, "-c", "from pcp_train.cli import main; main()"]


@pytest.fixture(scope="module")
def finetuning_settings(paper_settings):
    return paper_settings.derive(finetune=True, epochs=3, batch_size=35, precision="fp32")


@pytest.fixture(scope="module")
def run_finetuning(synthetic_dataset, finetuning_settings):
    def run_finetuning(
        out, priors=synthetic_dataset / "priors.csv", force=False, interrupt_at=None, **settings
    ):
        def record_progress(task, done, total):
            steps.append((task, done))
            if (task, done) == interrupt_at:
                raise KeyboardInterrupt

        steps = run_finetuning.steps = []
        run_settings = finetuning_settings.derive(**settings)
        return pcp_train.run(
            synthetic_dataset / "manifest.csv",
            priors,
            out,
            run_settings,
            force=force,
            progress=record_progress,
        )

    return run_finetuning


@pytest.fixture(scope="module")
def uninterrupted_run(run_finetuning, tmp_path_factory):
    return run_finetuning(tmp_path_factory.mktemp("unbroken"))


def load_backbone_weights(directory):
    return load_file(directory / "backbone.safetensors")


def test_finetuning_updates_the_backbone_that_predict_uses(uninterrupted_run, trained_run, synthetic_dataset):
    frozen, tuned = load_backbone_weights(trained_run.folder), load_backbone_weights(uninterrupted_run.folder)
    updated = {name for name in frozen if not torch.equal(frozen[name], tuned[name])}
    assert "conv1.0.weight" in updated
    assert not any("running" in name for name in updated)
    predictions = pcp_train.predict(
        uninterrupted_run.folder,
        [synthetic_dataset / name for name in uninterrupted_run.predictions["image"]],
    ).rows
    assert_frame_equal(predictions.drop(columns="image"), uninterrupted_run.predictions.drop(columns="image"))
    assert not (uninterrupted_run.folder / ".unfinished").exists()


@pytest.mark.parametrize(
    ("interrupt_at", "expected_steps"),
    [(("Fine-tuning", 1), 6), (("Fine-tuning", 4), 4), (("Fine-tuning", 5), 2)],
)
def test_resumed_run_equals_an_uninterrupted_one(
    run_finetuning, uninterrupted_run, tmp_path, interrupt_at, expected_steps
):
    with pytest.raises(KeyboardInterrupt):
        run_finetuning(tmp_path, interrupt_at=interrupt_at)
    resumed = run_finetuning(tmp_path)
    assert sum(task == "Fine-tuning" for task, _ in run_finetuning.steps) == expected_steps
    assert_frame_equal(resumed.predictions, uninterrupted_run.predictions, check_exact=True)
    assert resumed.metrics == uninterrupted_run.metrics


def test_a_checkpoint_of_other_settings_or_inputs_is_kept_unless_forced(
    run_finetuning, synthetic_dataset, tmp_path, write_file
):
    out, other = (
        tmp_path / "run",
        write_file("t.csv", (synthetic_dataset / "priors.csv").read_text() + ",new,0,0,0,0,1\n"),
    )
    with pytest.raises(KeyboardInterrupt):
        run_finetuning(out, interrupt_at=("Fine-tuning", 3))
    with pytest.raises(InputError, match=r"(?s)seed=0, got seed=1.*--force"):
        run_finetuning(out, seed=1)
    with pytest.raises(InputError, match="finetune=True, got finetune=False"):
        run_finetuning(out, finetune=False)
    with pytest.raises(InputError, match="the table changed"):
        run_finetuning(out, other)
    checkpoint = out / ".unfinished/checkpoint.pt"
    content = checkpoint.read_bytes()
    quarter = len(content) // 4
    for damaged in b"truncated", content[:quarter] + bytes(quarter) + content[2 * quarter :]:
        checkpoint.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            run_finetuning(out)
    run_finetuning(out, seed=1, force=True)
    assert ("Fine-tuning", 1) in run_finetuning.steps


def test_out_of_memory_error_names_the_settings_to_lower(run_finetuning, tmp_path, monkeypatch):
    def raise_oom_error(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Backbone, "pool_features", raise_oom_error)
    with pytest.raises(InputError, match="halve --batch-size"):
        run_finetuning(tmp_path)


def launch_with_torchrun(arguments, port):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", *COMMAND, *arguments]
    return [subprocess.Popen(command, stdout=subprocess.PIPE, text=True)]


def launch_like_srun(arguments, port):
    """As `srun -n 2` in an allocation of three nodes: it does not set SLURM_NTASKS_PER_NODE."""
    job = {"JOB_NAME": "bash", "NNODES": 3, "NTASKS": 2, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    tasks = (job | {"PROCID": rank, "LOCALID": rank, "NODEID": 0} for rank in range(2))
    environments = ({f"SLURM_{name}": str(value) for name, value in task.items()} for task in tasks)
    return [
        subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, text=True, env=shared | environment)
        for environment in environments
    ]


@pytest.mark.parametrize("launch", [launch_with_torchrun, launch_like_srun])
def test_two_processes_take_the_steps_of_one(
    launch, uninterrupted_run, trained_run, synthetic_dataset, tiny_backbone, tmp_path, monkeypatch
):
    """Batches of 35 do not halve evenly, and each half's class means differ from the uninterrupted's."""
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = [
        *(
            "run",
            "--data",
            synthetic_dataset / "manifest.csv",
            "--priors",
            synthetic_dataset / "priors.csv",
            "--out",
            tmp_path / "run",
        ),
        *("--method", "paper", "--backbone", tiny_backbone, "--image-size", "32", "--device", "cpu"),
        *("--finetune", "--epochs", "3", "--batch-size", "35", "--precision", "fp32"),
    ]
    output = "".join(process.communicate(timeout=200)[0] for process in launch(arguments, port))
    assert output.count(str(tmp_path / "run/report.html")) == 1
    assert json.loads((tmp_path / "run/config.json").read_text())["processes"] == 2
    losses = json.loads((tmp_path / "run/metrics.json").read_text())["loss_by_epoch"]
    assert losses == pytest.approx(uninterrupted_run.metrics["loss_by_epoch"], rel=1e-4)
    initial, one, two = (
        torch.cat([weight.flatten().float() for weight in load_backbone_weights(directory).values()])
        for directory in (trained_run.folder, uninterrupted_run.folder, tmp_path / "run")
    )
    assert (two - one).norm() < 0.01 * (one - initial).norm()
    # The classifier's solver stops at a tolerance, which magnifies rounding.
    assert_frame_equal(
        pd.read_csv(tmp_path / "run/predictions.csv"), uninterrupted_run.predictions, atol=1e-2
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_resumed_run_equals_an_uninterrupted_one_on_cuda(run_finetuning, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_finetuning(tmp_path / "a", interrupt_at=("Fine-tuning", 4), device="cuda", precision="auto")
    resumed, uninterrupted = (
        run_finetuning(tmp_path / name, device="cuda", precision="auto") for name in "ab"
    )
    assert_frame_equal(resumed.predictions, uninterrupted.predictions, check_exact=True)


def save_backbone(directory, architecture, **model_args):
    directory.mkdir()
    network = timm.create_model(architecture, **model_args)
    save_file(network.state_dict(), directory / "model.safetensors")
    config = {
        "architecture": architecture,
        "model_args": model_args,
        "pretrained_cfg": network.pretrained_cfg,
    }
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def test_strided_pointwise_convolution_on_color_channels_trains(run_finetuning, tmp_path):
    """In channels-last, FastViT's stem crashes the process."""
    backbone = save_backbone(tmp_path / "fastvit", "fastvit_t8", layers=[1] * 4, embed_dims=[8] * 4)
    result = run_finetuning(tmp_path / "run", backbone=backbone, epochs=1, image_size=64)
    assert math.isfinite(result.metrics["loss_by_epoch"][0])


def test_padding_is_excluded_from_pooling(dataset_copy, finetuning_settings, tmp_path, monkeypatch):
    for path in dataset_copy.glob("images/*.png"):
        Image.open(path).resize((64, 32)).save(path)
    pool_features = Backbone.pool_features
    pooled_areas = set()

    def record_areas(backbone, stages, boxes):
        if stages[0].requires_grad:
            pooled_areas.update((boxes[:, 2:] - boxes[:, :2]).prod(dim=1).tolist())
        return pool_features(backbone, stages, boxes)

    monkeypatch.setattr(Backbone, "pool_features", record_areas)
    settings = finetuning_settings.derive(epochs=1, any_way_up=True)
    pcp_train.run(dataset_copy / "manifest.csv", dataset_copy / "priors.csv", tmp_path / "run", settings)
    assert pooled_areas == {0.5}


def test_cuda_attention_uses_only_the_deterministic_backend():
    def get_fused_backends():
        cuda = torch.backends.cuda
        return cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()

    with use_deterministic_kernels(torch.device("cuda")):
        assert torch.are_deterministic_algorithms_enabled()
        assert not any(get_fused_backends())
    assert not torch.are_deterministic_algorithms_enabled()
    assert all(get_fused_backends())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_resumed_transformer_equals_an_uninterrupted_one_on_cuda(run_finetuning, tmp_path, precision):
    backbone = save_backbone(tmp_path / "vit", "test_vit", depth=4, patch_size=8)
    options = {"backbone": backbone, "image_size": 224, "device": "cuda", "precision": precision}
    with pytest.raises(KeyboardInterrupt):
        run_finetuning(tmp_path / "a", interrupt_at=("Fine-tuning", 4), **options)
    resumed, uninterrupted = (run_finetuning(tmp_path / name, **options).folder for name in "ab")
    torch.testing.assert_close(*map(load_backbone_weights, (resumed, uninterrupted)), atol=0, rtol=0)
