find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
lockstep_library(reports PUBLIC lockstep_program fmt::fmt PRIVATE nlohmann_json::nlohmann_json
                                                                  OpenSSL::Crypto)
