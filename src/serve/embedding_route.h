#pragma once

#include "serve/embedder.h"
#include "serve/http_server.h"
#include "serve/request_fields.h"

namespace planish::serve {

struct EmbeddingModel {
  Tokenizer tokenizer;
  int64_t context;
  int64_t dimensions;
};

/// Reads a request to /v1/embeddings. Its jobs answer it once all are done.
std::vector<Embedder::Job> embedding_jobs(RequestFields& fields, const EmbeddingModel& model, const std::string& name,
                                          const std::shared_ptr<Exchange>& exchange);

}  // namespace planish::serve
