# The product under strain: processes that die, resources that run out, and every limit.
add_library(adverb-test-stress STATIC census.c links.c)
target_link_libraries(adverb-test-stress PUBLIC adverb-test-process)

# on_own_hosts(TOPIC LABEL SOURCE... [ONLY PATTERN]) builds and registers a suite that has two hosts
# to itself. The tests that PATTERN leaves out are for long.sh.
function(on_own_hosts topic label)
	cmake_parse_arguments(PARSE_ARGV 2 suite "" ONLY "")
	add_executable(stress-${topic} ${topic}.c ${suite_UNPARSED_ARGUMENTS})
	target_link_libraries(stress-${topic} PRIVATE adverb-test-stress)
	adverb_test(NAME stress.${topic} NO_RUN LABELS "${label}" TIMEOUT 300
		COMMAND ${PROJECT_SOURCE_DIR}/scripts/two-hosts --only 4 --
		env GLIBC_TUNABLES=glibc.malloc.tcache_count=0
		$<TARGET_FILE:adverb> run -- $<TARGET_FILE:stress-${topic}> ${suite_ONLY})
	set_tests_properties(stress.${topic} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

adverb_suite(stress scribbles LIBRARIES adverb-test-stress)
on_own_hosts(soak own soak_worker.c)
on_own_hosts(reach "")
target_link_libraries(stress-reach PRIVATE adverb-test-cm)
adverb_test(NAME stress.claims NO_RUN COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/claims.sh)

# A sanitizer has an allocator and memory of its own, and cannot do without the calls that fail.
if(NOT ADVERB_SANITIZE)
	on_own_hosts(limits "")
	on_own_hosts(growth "" ONLY "!(cp_*)")
	target_link_libraries(stress-growth PRIVATE adverb-rpc)

	foreach(part countdown failing)
		add_library(adverb-test-${part} OBJECT ${part}.c)
		set_target_properties(adverb-test-${part} PROPERTIES POSITION_INDEPENDENT_CODE ON)
		target_include_directories(adverb-test-${part} PUBLIC ${PROJECT_SOURCE_DIR}/tests)
	endforeach()
	on_own_hosts(shortage "" shortage_library.c shortage_verbs.c)
	target_link_libraries(stress-shortage
		PRIVATE adverb-rpc adverb-test-countdown adverb-test-failing)
	set_target_properties(stress-shortage PROPERTIES ENABLE_EXPORTS ON)

	add_library(stress-failing MODULE failing_tools.c)
	target_link_libraries(stress-failing PRIVATE adverb-test-countdown adverb-test-failing dl)
	add_executable(stress-tools tools.c tools_cp.c tools_gateway.c)
	target_link_libraries(stress-tools
		PRIVATE adverb-test-countdown adverb-test-process adverb-test-nfs jansson)
	target_compile_definitions(stress-tools PRIVATE INJECTOR="$<TARGET_FILE:stress-failing>"
		NO_SSH="${PROJECT_SOURCE_DIR}/tests/copy/no-ssh")
	add_dependencies(stress-tools stress-failing)
	adverb_test(NAME stress.tools NO_RUN TIMEOUT 300 COMMAND stress-tools)
endif()
