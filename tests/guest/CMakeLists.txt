# `adverb run`, and the library's manners inside programs that know nothing of it.

foreach(program entry_points next_definition dlopen_client mappings)
	add_executable(guest_${program} ${program}.c)
	target_link_libraries(guest_${program} cmocka)
endforeach()
target_sources(guest_dlopen_client PRIVATE loopback.c)
target_sources(guest_mappings PRIVATE loopback.c)
add_library(guest_later_preload MODULE later_preload.c)
add_executable(guest_old_abi old_abi.c)
target_link_libraries(guest_old_abi ibverbs)

adverb_test(NAME guest.entry-points COMMAND guest_entry_points LABELS own)
adverb_test(NAME guest.dlopen-client COMMAND guest_dlopen_client LABELS own BOTH_PATHS)
adverb_test(NAME guest.mappings COMMAND guest_mappings LABELS own BOTH_PATHS)
adverb_test(NAME guest.next-definition LABELS own
	COMMAND sh -c [[LD_PRELOAD=$LD_PRELOAD:./later.so && ln -s "$1" later.so && exec "$2"]] sh
		$<TARGET_FILE:guest_later_preload> $<TARGET_FILE:guest_next_definition>)

function(guest_script name)
	adverb_test(NAME guest.${name} LABELS guest NO_RUN
		COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${ARGN})
	set_tests_properties(guest.${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libibverbs.so.1
	OUTPUT_VARIABLE stock_verbs OUTPUT_STRIP_TRAILING_WHITESPACE)

guest_script(command-line)
guest_script(hidden-devices)
guest_script(manners)
guest_script(old-abi $<TARGET_FILE:guest_old_abi> ${stock_verbs})
guest_script(symbols ${PROJECT_SOURCE_DIR}/src/preload/exports.map ${stock_verbs})
guest_script(view)
