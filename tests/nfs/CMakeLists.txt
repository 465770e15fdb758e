add_library(no-rpcbind MODULE no_rpcbind.c)
add_library(adverb-test-nfs STATIC compose.c gateways.c)
target_link_libraries(adverb-test-nfs PUBLIC adverb-nfs adverb-test-support)

adverb_suite(nfs admission binding relay LIBRARIES adverb-test-nfs adverb-test-rpc)
adverb_test(NAME nfs.relay.iwarp LABELS own TIMEOUT 300 NO_RUN
	COMMAND adverb run --as iwarp -- $<TARGET_FILE:nfs-relay>)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/gateway.sh)
adverb_test(NAME nfs.gateway LABELS clients NO_RUN COMMAND ${script})
foreach(wire roce iwarp)
	adverb_test(NAME nfs.gateway.${wire} LABELS clients TIMEOUT 300 NO_RUN
		COMMAND ${PROJECT_SOURCE_DIR}/scripts/two-hosts -- env ADVERB_AS=${wire} ${script})
	set_tests_properties(nfs.gateway.${wire} PROPERTIES SKIP_RETURN_CODE 77)
endforeach()
