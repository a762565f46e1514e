"""Where the commit KL of an artifact with transforms comes from, by rounding one part at a time."""

import numpy as np
import torch

from peers.network import SITES, Network, fake_quantize, transformed

LINEARS = [site for site in SITES if "expert" not in site]


class Partial(Network):
    """The artifact, with the teacher's weights or exact inputs wherever it is not to round."""

    def __init__(self, folder, teacher):
        super().__init__(folder)
        self.teacher, self.matrices = teacher, {}
        self.sites, self.weights, self.rows = LINEARS, True, None

    def matrix(self, layer, site):
        """The transform, then the teacher's weight and the artifact's, which both follow it."""
        if (layer, site) not in self.matrices:
            first, exact = self.modules(layer, site)[0], self.teacher.stacked(layer, site, "weight")
            parts = (self.w.get(f"{first}.transform_{p}") for p in ("scale", "left", "right"))
            transform = transformed(torch.eye(exact.shape[1]), *parts)
            exact = torch.linalg.solve(transform, exact.T)
            self.matrices[layer, site] = transform, exact, self.stacked(layer, site, "weight").T
        return self.matrices[layer, site]

    def linear(self, layer, site, x, expert=0):
        if site not in self.sites:
            return self.teacher.linear(layer, site, x, expert)
        first, bias = self.modules(layer, site)[0], self.stacked(layer, site, "bias")
        transform, exact, rounded = self.matrix(layer, site)
        x = (x + self.w.get(f"{first}.input_offset", 0)) @ transform
        x = torch.where(self.rows[:, None], fake_quantize(x, 4, self.w[f"{first}.input_clips"]), x)
        out = x @ (rounded if self.weights else exact) + self.w.get(f"{first}.output_offset", 0)
        return out if bias is None else out + bias


def breakdown(teacher, folder, prompts, window, steps):
    """Each part's commit KL when it alone is rounded, and the KL of each commit when all are."""
    torch.set_num_threads(1)  # the matrices are tiny
    student, found = Partial(folder, teacher), {}
    for prompt in prompts:
        for canvas, log_p, commits in teacher.decode(prompt, window, steps):
            given = torch.arange(len(canvas)) < len(prompt)
            masked, every = canvas == teacher.config["mask_token_id"], given | True
            parts = {"all": (LINEARS, True, every), "weights": (LINEARS, True, ~every)}
            places = {
                "inputs": every,
                "prompt": given,
                "written": ~given & ~masked,
                "masks": masked,
            }
            parts |= {name: (LINEARS, False, rows) for name, rows in places.items()}
            parts |= {site: ([site], True, every) for site in LINEARS}
            for name, (student.sites, student.weights, student.rows) in parts.items():
                p, q = log_p[commits], student.predict(canvas, window)[commits]
                found.setdefault(name, []).extend((p.exp() * (p - q)).sum(-1).tolist())
    return {name: np.array(values) for name, values in found.items()}
