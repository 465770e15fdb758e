# What the link between the processes of one host must do, beyond being a verbs device.
add_library(adverb-test-process STATIC process.c)
target_link_libraries(adverb-test-process PUBLIC adverb-test-support)

adverb_suite(local direct forking leaving newer_clients remapping revocation rings scale
	LIBRARIES adverb-test-process)

# Not through adverb_test(), which gives up the privilege that this one needs to change its uid.
add_executable(local-users users.c)
target_link_libraries(local-users PRIVATE adverb-test-process)
add_test(NAME local.users COMMAND adverb run -- $<TARGET_FILE:local-users>)
set_tests_properties(local.users PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "needs root")
