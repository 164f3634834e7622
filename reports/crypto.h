#pragma once

#include <string>
#include <string_view>

namespace lockstep::reports {

// In hexadecimal, as sha256sum prints it.
std::string sha256(std::string_view bytes);

// Keys are PEM files. Ed25519 signs the bytes themselves, and other keys their SHA-256.
// Both throw InputError for a key that cannot be used.
std::string sign(std::string_view bytes, const std::string& private_key_path);
bool signature_holds(std::string_view bytes, std::string_view signature,
                     const std::string& public_key_path);

}  // namespace lockstep::reports
