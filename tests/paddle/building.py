"""Short ways to call the operators of Paddle 2 and 3."""

import paddle

IS_PIR = paddle.__version__.startswith("3")


def each(module, names, *arguments):
    return [getattr(module, name)(*arguments) for name in names.split()]


def layer(kind, *arguments):
    return lambda x, **keywords: evaluated(kind(*arguments, **keywords))(x)


def evaluated(module):
    module.eval()
    return module


def raw(kind, inputs, outputs, **attributes):
    """An operator of a ProgramDesc that has no function of its own. `outputs` gives their types."""
    helper = paddle.base.layer_helper.LayerHelper(kind)
    results = {key: helper.create_variable_for_type_inference(t) for key, t in outputs.items()}
    helper.append_op(type=kind, inputs=inputs, outputs=results, attrs=attributes)
    return list(results.values())
