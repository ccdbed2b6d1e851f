"""For each exercise, what readers who have half understood might return."""

WRONG = {
    "erm_objective": [
        "np.mean(np.concatenate(losses))",
        "np.sum([np.mean(source) for source in losses])",
        "np.mean([np.sum(source) for source in losses])",
        "np.median([np.mean(source) for source in losses])",
    ],
    "has_conditional_shift": [
        "not np.allclose(p, q)",
        "not np.allclose(p / p.sum(0), q / q.sum(0))",
        "not np.allclose(p.sum(0), q.sum(0))",
        "not np.allclose(p[0] / p[0].sum(), q[0] / q[0].sum())",
        "(p.argmax(1) != q.argmax(1)).any()",
    ],
    "discrepancy_of": [
        "np.subtract(target_errors, source_errors).max()",
        "np.subtract(source_errors, target_errors).max()",
        "np.abs(np.subtract(target_errors, source_errors)).mean()",
        "abs(max(target_errors) - max(source_errors))",
        "abs(min(target_errors) - min(source_errors))",
    ],
    "critic_loss": [
        "torch.nn.functional.cross_entropy(logits, y)",
        "logits.softmax(1)[range(len(y)), y].mean()",
        "(1 - logits.softmax(1)[range(len(y)), y]).sum()",
        "(1 - logits.softmax(1).max(1).values).mean()",
        "(1 - logits.softmax(1)[:, y]).mean()",
        "(logits.argmax(1) != y).float().mean()",
    ],
    "count_episodes": [
        "n * sum(math.comb(n, size) for size in sizes)",
        "sum(math.comb(n - 1, size) for size in sizes)",
        "n * (2 ** (n - 1) - 1)",
        "n * sum(math.perm(n - 1, size) for size in sizes)",
    ],
    "outer_gradient": [
        "theta - alpha * h * theta - 1",
        "(1 - alpha * h) * (theta - 1)",
        "(1 + alpha * h) * (theta - alpha * h * theta - 1)",
        "h * theta + (1 - alpha * h) * (theta - alpha * h * theta - 1)",
    ],
    "penalty": [
        "(phi * theta).sum()",
        "(phi * theta.abs()).mean()",
        "(phi * theta).sum().abs()",
        "(phi * theta**2).sum()",
    ],
    "phi_gradient": [
        "-alpha * slope",
        "alpha * np.sign(theta) * slope",
        "-alpha * theta * slope",
        "-alpha * np.sign(theta) * abs(slope)",
    ],
    "objectives": [
        "np.mean([d[i][j] for i in sources for j in sources]), "
        "np.mean([d[i][target] for i in sources])",
        "sum(d[i][j] for i, j in combinations(sources, 2)), "
        "np.mean([d[i][target] for i in sources])",
        "np.mean([d[i][j] for i, j in combinations(sources, 2)]), "
        "sum(d[i][target] for i in sources)",
        "d[sources[0]][sources[1]], np.mean([d[i][target] for i in sources])",
    ],
    "outer_update": [
        "psi - rate * beta * outer_slope(psi)",
        "(p := psi - rate * inner_slope(psi)) - rate * beta * outer_slope(p)",
        "psi - rate * outer_slope(psi - rate * inner_slope(psi))",
        "psi - beta * outer_slope(psi - rate * inner_slope(psi))",
    ],
    "sources_needed": [
        "next(n for n in range(1, 99) if n * (2 ** (n - 1) - 1) >= 8 / epsilon)",
        "next(n for n in range(1, 99) if n * 2 ** (n - 1) >= 8 / epsilon**2)",
        "math.ceil(8 / epsilon**2)",
    ],
    "hull_distance": [
        "min(abs(target - source) for source in sources)",
        "abs(target - np.mean(sources))",
        "max(target - max(sources), 0)",
        "max(sources[0] - target, target - sources[-1], 0)",
    ],
    "honest_report": [
        "max(accuracy for _, accuracy in trials)",
        "max(trials)[0]",
        "np.mean([accuracy for _, accuracy in trials])",
        "trials[0][1]",
    ],
    "least_p": ["2 / math.comb(2 * n, n)", "1 / 2**n", "1 / math.factorial(2 * n)"],
    "benchmark_average": [
        "100 * np.divide(*np.sum(results, axis=0))",
        "np.mean([right / images for right, images in results])",
        "np.median([100 * right / images for right, images in results])",
    ],
    "recalls": [
        "np.diag(confusion) / confusion.sum(axis=0)",
        "np.diag(confusion) / confusion.sum()",
        "confusion.max(1) / confusion.sum(axis=1)",
    ],
    "outer_loop_gain": [
        "accuracy['disc', 'disc'] - accuracy['task', 'task']",
        "abs(accuracy['disc', 'disc'] - accuracy['disc', 'none'])",
        "accuracy['disc', 'disc'] - min(accuracy.values())",
    ],
    "chance_of_same_domain": [
        "1 / len(sizes)",
        "sum(n**2 for n in sizes) / sum(sizes) ** 2",
        "np.mean([(n - 1) / (sum(sizes) - 1) for n in sizes])",
    ],
    "equal_steps": [
        "steps * (k + 2)",
        "steps * (k * s + s + 1 + n)",
        "steps * (k * s + s + n) / n",
        "steps * (k * s + 2 * n) / n",
    ],
    "epochs": [
        "[steps * batch / sum(sizes) for size in sizes]",
        "[steps * batch / len(sizes) / size for size in sizes]",
        "[steps * batch // size for size in sizes]",
    ],
    "bag": [
        "np.log1p([review.count(word) for word in vocabulary])",
        "np.log1p([word in review.split() for word in vocabulary], dtype=float)",
        "[review.split().count(word) for word in vocabulary]",
    ],
    "travels": [
        "np.abs(leaning.sum(0)) > 0",
        "(leaning > 0).all(0)",
        "(leaning >= 0).all(0) | (leaning <= 0).all(0)",
        "leaning[0] * leaning[1] > 0",
    ],
    "judge": [
        "'supported' if all(low > 0 for low, _ in intervals) else 'contradicted'",
        "'supported' if any(low > 0 for low, _ in intervals) else 'inconclusive'",
        "'supported' if all(low > 0 for low, _ in intervals) else "
        "'contradicted' if all(high < 0 for _, high in intervals) else 'inconclusive'",
    ],
    "worst_source": ["losses.max()", "losses.mean(0).max()", "losses.sum(1).max()"],
    "standardise": [
        "(np.array(target) - np.mean(target)) / np.std(target)",
        "np.array(target) - np.mean(sources)",
        "(np.array(target) - np.mean(sources)) / np.var(sources)",
        "(np.array(target) - np.mean(sources + target)) / np.std(sources + target)",
    ],
    "leaks": [
        "sorted({h for _, h in files if [g for _, g in files].count(h) > 1})",
        "sorted(h for _, h in set(files) if [g for _, g in set(files)].count(h) > 1)",
        "sorted({h for _, h in files if [g for _, g in set(files)].count(h) == 2})",
    ],
    "swad_start": [
        "np.argmin(losses)",
        "next(i for i, loss in enumerate(losses) if loss <= losses[i + 1])",
        "1 + next(i for i, loss in enumerate(losses) if loss <= min(losses[i : i + 3]))",
    ],
    "ensemble_class": [
        "np.bincount(np.argmax(logits, axis=1)).argmax()",
        "np.max(logits, axis=0).argmax()",
        "np.mean(logits, axis=1).argmax()",
    ],
    "colour_accuracy": [
        "trust * agreement",
        "trust * agreement + (1 - trust) * (1 - agreement)",
        "trust * agreement + (1 - trust) * 0.75",
    ],
    "vrex_objective": [
        "losses.mean() + weight * losses.var(correction=0)",
        "losses.mean() + weight * losses.mean(1).var()",
        "losses.mean() + weight * losses.mean(1).std(correction=0)",
        "weight * losses.mean(1).var(correction=0)",
        "losses.mean(1).sum() + weight * losses.mean(1).var(correction=0)",
    ],
}
