// Publishes a JPEG or PNG file to a sender, and prints the picture that a receiver makes of it.
//
//	go generate && go mod tidy
//	go run . 127.0.0.1:50051 127.0.0.1:50052 road.jpg
package main

//go:generate sh -c "protoc -I ../../protos --go_out=module=roadcast:. --go-grpc_out=module=roadcast:. ../../protos/roadcast/v1/*.proto"

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	roadcast "roadcast/v1"
)

// gRPC takes messages of 4 MB by default, and a raw 1080p picture has 6 MB.
const maxMessageBytes = 50 << 20

func connect(address string) *grpc.ClientConn {
	// Plain text is for loopback. Beyond it, use grpc.WithTransportCredentials.
	connection, err := grpc.Dial(address, grpc.WithInsecure(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)))
	check(err)
	return connection
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("give the sender's address, the receiver's address and a picture file")
	}
	file, err := os.ReadFile(os.Args[3])
	check(err)
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	watch, err := roadcast.NewPicturesClient(connect(os.Args[2])).Watch(ctx)
	check(err)
	check(watch.Send(&roadcast.WatchRequest{Stream: "go"}))
	_, err = watch.Header() // from here on, no picture is missed
	check(err)

	receipt, err := roadcast.NewSenderClient(connect(os.Args[1])).Publish(ctx, &roadcast.Frame{
		Data:         file,
		Stream:       "go",
		CapturedAtNs: proto.Int64(time.Now().UnixNano()),
		Metadata:     []byte("from Go"),
	})
	check(err)
	fmt.Printf("frame %d: %d bytes; %s\n", receipt.Frame, receipt.SizeBytes, receipt.Reason)

	check(watch.Send(&roadcast.WatchRequest{})) // each further request asks for one picture
	picture, err := watch.Recv()
	check(err)
	fmt.Printf("%dx%d, %d bytes of RGB, %.0f ms old, %q\n",
		picture.Width, picture.Height, len(picture.Data), picture.AgeMs, picture.Metadata)
	if picture.DetectorError != "" { // no boxes then does not mean a clear road
		fmt.Println("the detector failed:", picture.DetectorError)
	}
	for _, found := range picture.GetDetections().GetFound() {
		fmt.Println(found.Label, found.Score, found.Box)
	}
}
