# The paper as written, which is what the other groups' files say. docs/method.md lists what it leaves open.
name: paper
