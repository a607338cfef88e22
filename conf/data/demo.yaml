defaults: [synthetic]
num_train: 1280
num_test: 480
