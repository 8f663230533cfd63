"""Train a small convolutional network on scikit-learn's 8 by 8 images of digits."""

from functools import partial

import numpy as np
from sklearn.datasets import load_digits

import undertow as ut
from undertow import nn

BATCH, EPOCHS, HELD_OUT = 64, 12, 400

model = nn.Chain(
    nn.Conv(1, 16, (3, 3), padding=1),
    nn.BatchNorm(16),
    nn.relu,
    nn.Conv(16, 32, (3, 3), padding=1),
    nn.BatchNorm(32),
    nn.relu,
    partial(nn.max_pool2d, kernel_size=2),
    lambda x: x.reshape(len(x), -1),
    nn.Dropout(0.2),
    nn.Dense(32 * 4 * 4, 10),
)


def loss(params, state, images, labels):
    logits, state = model(images, params, state, training=True)
    return -nn.log_softmax(logits)[np.arange(len(labels)), labels].mean(), state


def main(seed=0):
    rng = np.random.default_rng(seed)
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype(np.float32), digits.target
    test, train = np.split(rng.permutation(len(labels)), [HELD_OUT])

    params, state = model.init(rng, np.float32)
    weights, unravel = ut.ravel(params)
    velocity = np.zeros_like(weights)
    loss_and_gradient = ut.value_and_grad(loss, has_aux=True, backend="native")
    for epoch in range(1, EPOCHS + 1):
        batches = rng.permutation(train)[: len(train) // BATCH * BATCH].reshape(-1, BATCH)
        total = 0.0
        for batch in batches:
            (value, state), gradient = loss_and_gradient(
                params, state, images[batch], labels[batch]
            )
            velocity = 0.9 * velocity + ut.ravel(gradient)[0]
            weights -= 0.02 * velocity
            params, total = unravel(weights), total + value
        print(f"epoch {epoch:2}: mean loss {total / len(batches):.4f}")

    logits, _ = model(images[test], params, state, training=False)
    accuracy = np.mean(logits.argmax(1) == labels[test])
    print(f"accuracy on {len(test)} held-out images: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
