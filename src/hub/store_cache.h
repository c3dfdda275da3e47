#pragma once

#include <string>

#include "hub/download.h"

// What Ollama's registry and NGC have in common. Only a build with PLANISH_WITH_HUB has these.

namespace planish {

/// The body of a small reply. `refused` throws for any that is no success.
std::string fetch_text(HttpClient& client, HttpRequest request,
                       const std::function<void(const HttpResponse&)>& refused);

/// Downloads into planish's own cache, with its folders, a lock and a check of the free space.
void download_to_cache(HttpClient& client, const Download& job);

}  // namespace planish
