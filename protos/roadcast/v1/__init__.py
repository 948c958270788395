"""The gRPC API: .proto files and the stubs that `protos/generate.sh` writes from them."""
