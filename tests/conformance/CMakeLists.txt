adverb_suite(conformance transfer)
