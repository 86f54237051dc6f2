# %%
import numpy as np

import minirnn as mr

print(mr.exercises.show("temperature"))


def probabilities(scores, temperature):
    e = np.exp(scores / temperature)
    return e / e.sum()


result = mr.exercises.check("temperature", probabilities)
assert not result.passed and result.score == 0.5
mr.exercises.save("temperature", probabilities, folder="my_answers")
# %%
def check(answer, test):
    B, T, H = test.sizes(3)
    test.op(answer.MeanPool, MeanPool, [test.normal(B, T, H), test.mask(B, T)])
