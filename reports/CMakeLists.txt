find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
lockstep_library(reports PUBLIC lockstep_program fmt::fmt PRIVATE nlohmann_json::nlohmann_json
                                                                  OpenSSL::Crypto)

# The page's three files are compiled in, so that a report needs none of them.
foreach(part html css js)
  file(READ page.${part} LOCKSTEP_PAGE_${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.${part})
endforeach()
configure_file(page.h.in generated/reports/page.h @ONLY)
target_include_directories(lockstep_reports PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
