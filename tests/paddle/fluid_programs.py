"""The classic models of Fluid, small and with random weights."""

from paddle.fluid import layers as L
from paddle.fluid import nets

from cases import Cases, Sequences, integers, normal

cases = Cases()
WORDS = 30


def sentences(*offsets):
    return Sequences(integers(0, WORDS, offsets[-1], 1), [list(offsets)])


def embed(words):
    return L.embedding(words, [WORDS, 8], is_sparse=True) * 4


def text_convolution(words):
    vectors = embed(words)
    pooled = [
        nets.sequence_conv_pool(vectors, 6, size, act="tanh", pool_type="sqrt") for size in (3, 4)
    ]
    return L.fc(pooled, 3, act="softmax")


def stacked_lstm(words):
    inputs = [embed(words)]
    for depth in range(3):
        gates = L.fc(inputs, 16)
        inputs = [gates, L.dynamic_lstm(gates, 16, is_reverse=depth % 2 == 1)[0]]
    return L.fc([L.sequence_pool(x, "max") for x in inputs], 3, act="softmax")


def gru_tagger(words):
    vectors = embed(words)
    states = [L.dynamic_gru(L.fc(vectors, 12), 4, is_reverse=back) for back in (False, True)]
    return L.fc(L.concat(states, 1), 5, act="softmax")


def word2vec(*words):
    shared = [L.embedding(word, [WORDS, 4], param_attr="shared_table") for word in words]
    return L.fc(L.fc(L.concat(shared, 1), 8, act="sigmoid"), WORDS, act="softmax")


def recommender(user, genres, title):
    movie = [L.sequence_pool(embed(genres), "sum"), nets.sequence_conv_pool(embed(title), 4, 3)]
    return L.scale(L.cos_sim(L.fc(embed(user), 6, act="tanh"), L.fc(L.concat(movie, 1), 6)), 5.0)


def digits(picture):
    features = L.batch_norm(
        nets.simple_img_conv_pool(picture, 4, 3, 2, 2, act="relu"), is_test=True
    )
    return L.fc(nets.simple_img_conv_pool(features, 5, 3, 2, 2, act="relu"), 10, act="softmax")


def ssd(picture):
    fine = L.conv2d(picture, 4, 3, 4, 1, act="relu")
    maps = [fine, L.conv2d(fine, 4, 3, 2, 1, act="relu")]
    codes, scores, priors, variances = L.multi_box_head(
        maps, picture, 16, 3, [[2.0], [2.0]], min_sizes=[4.0, 8.0], max_sizes=[8.0, 12.0]
    )
    return L.detection_output(codes, scores, priors, variances, keep_top_k=10)


cases.add("text_convolution", text_convolution, sentences(0, 7, 8, 12))
cases.add("stacked_lstm", stacked_lstm, sentences(0, 3, 10, 11, 16))
cases.add("gru_tagger", gru_tagger, sentences(0, 5, 7))
cases.add("word2vec", word2vec, *[integers(0, WORDS, 3, 1) for _ in range(4)])
cases.add(
    "recommender", recommender, integers(0, WORDS, 2, 1), sentences(0, 2, 5), sentences(0, 6, 9)
)
cases.add("digits", digits, normal(2, 1, 12, 12))
cases.add("ssd", ssd, normal(2, 3, 16, 16) / 2)
