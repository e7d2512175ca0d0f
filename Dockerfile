ARG BUILD_IMAGE=golang:1.26
ARG BASE_IMAGE=scratch

FROM --platform=$BUILDPLATFORM $BUILD_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=devel
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.releaseVersion=$VERSION" -o /out/ ./cmd/...

# rayshare talks only to the API server, whose CA every pod is given, and to Ray inside the cluster.
# rayshare-mover, which talks to artifact stores, has the public CAs built in.
FROM $BASE_IMAGE
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/rayshare"]
