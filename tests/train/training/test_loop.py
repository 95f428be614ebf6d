import torch

from pcp_train.progress import ignore_progress
from pcp_train.training.loop import Schedule, train_model


def test_model_keeps_the_weights_of_its_best_epoch():
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(model.weight)
    history = train_model(
        model,
        torch.optim.SGD(model.parameters(), lr=1),
        lambda _, batches: (-model.weight.sum() for _ in batches),  # each epoch adds 1
        Schedule("", n_samples=1, epochs=5, batch_size=2),
        torch.Generator(),
        ignore_progress,
        validate=lambda: abs(model.weight.item() - 2),
    )
    assert (history.validation_loss, history.kept_epoch, model.weight.item()) == ([1, 0, 1, 2, 3], 2, 2)
