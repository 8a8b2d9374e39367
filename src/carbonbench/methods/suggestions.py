"""The built-in methods that the planner's refusals and advice point to."""

# What to use instead
WITHOUT_FROZEN_FEATURES = "`icl` or `lora`"
FOR_NUMBERS, FOR_TEXT, FOR_TUNING = "`ridge`", "`icl`", "`lora`"
WITHOUT_SHOTS = "`simpleshot` or `icl`, which go by the classes' names"
FOR_TRACK = {
    "federated": "an ordinary method, which runs on each client, or one such as `shared_means`",
    "independent": "a task of the method's own track",
    "continual": "a method with `update`, such as `reset`, `running_means` or `replay`",
}
# Controls that a study may lack
TUNED_ON_RETRIEVED = "the method `retrieved_lora`, with the same knobs"
WHOLE_STATE = (
    "No config reads the bottleneck's whole state, so its floor may pass for a limit of ridge. "
    "Add `whole_state: {method: ridge, backbone: identity, normalise: false}`."
)
