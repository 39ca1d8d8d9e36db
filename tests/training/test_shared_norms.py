import pytest
import timm
import torch
from torch import nn

from bench.errors import UsageError
from bench.training import shared_norms
from bench.training.shared_norms import with_shared_norms

IMAGES = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name", ["efficientnet_b0", "mobilenetv3_small_050", "regnetx_002", "densenet121", "resnetv2_18"]
)
def test_timms_networks_keep_their_activations(name, monkeypatch):
    model = timm.create_model(name, num_classes=10).eval()
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="a BatchNormAct2d"):
        patch.setattr(shared_norms, "_converted", nn.SyncBatchNorm.convert_sync_batchnorm)
        with_shared_norms(model, IMAGES)
    before, keys = model(IMAGES), list(model.state_dict())
    shared = with_shared_norms(model, IMAGES).eval()
    assert torch.equal(shared(IMAGES), before) and list(shared.state_dict()) == keys
    assert not any(isinstance(each, nn.BatchNorm2d) for each in shared.modules())


class Rectified(nn.BatchNorm2d):
    def forward(self, images):
        return super().forward(images).relu()


class Noise(nn.Module):
    def forward(self, images):
        return images + torch.randn_like(images)


def test_a_norm_of_ones_own_that_would_change_is_refused_though_it_starts_at_zero_and_a_random_model_is_not():
    nn.init.zeros_((own := Rectified(3)).weight)
    with pytest.raises(UsageError, match="layer 1, a Rectified"):
        with_shared_norms(nn.Sequential(Noise(), own), IMAGES)
    state = torch.get_rng_state()
    assert isinstance(with_shared_norms(nn.Sequential(Noise(), nn.BatchNorm2d(3)), IMAGES)[1], nn.SyncBatchNorm)
    assert torch.equal(state, torch.get_rng_state())
