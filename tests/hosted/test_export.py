"""A hosted model's export: it holds no key, and sends nothing unasked."""

import pytest
from chat_service import KEY
from exports import contents, exported

import carbonbench


def test_it_sends_only_what_is_asked_for_and_says_where(study, service):
    manifest = exported(study, {"method": "icl", "backbone": service.backbone, "demos": 4})
    with pytest.warns(
        UserWarning, match=f"to {service.url}, with the key in the variable MOCK_KEY"
    ):
        model = carbonbench.load("model")
    assert service.bodies == [] and KEY.encode() not in contents("model")
    assert manifest.contains_examples and service.url.encode() in contents("model")
    assert model.predict(["refund invoice fee"]) == ["billing"]
    assert len(service.bodies[0]["messages"]) == 9
    assert model.predict_proba(["refund invoice fee"]).tolist() == [[1, 0, 0, 0]]

    service.bodies.clear()
    assert exported(study, hold_out=True).held_out.rows == len(service.bodies) == 10
