add_library(adverb-test-cm STATIC common.c)
target_link_libraries(adverb-test-cm PUBLIC adverb-test-support rdmacm)

set(topics addresses channels commands connections datagrams failures)
adverb_suite(cm ${topics} LIBRARIES adverb-test-cm)
foreach(topic addresses connections datagrams)
	adverb_test(NAME cm.${topic}.ib LABELS own
		COMMAND env ADVERB_AS=ib $<TARGET_FILE:cm-${topic}>)
endforeach()

# The local transport, against peers that are not what they should be.
add_executable(cm-strangers strangers.c)
target_link_libraries(cm-strangers PRIVATE adverb-test-cm)
adverb_test(NAME cm.strangers COMMAND cm-strangers LABELS own)
