# What any verbs device must do. These tests know nothing of the link between their ends.
adverb_suite(conformance
	atomics completions datagrams device loopback model on_demand ordering posting progress
	protection regions retry srq states threads transfer windows xrc)
