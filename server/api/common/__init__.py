"""What several dialects share: options, conversations, images and logprobs."""
