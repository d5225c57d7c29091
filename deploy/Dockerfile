# From the repository's root: docker build -f deploy/Dockerfile -t tarn .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o /out/tarn ./cmd/tarn && mkdir /out/data /out/tmp

# The binary is static, so it needs only the roots that S3's certificate leads to, and two folders.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/tarn /usr/local/bin/tarn
COPY --from=build --chown=65532:65532 /out/data /data
COPY --from=build --chown=65532:65532 /out/tmp /tmp
USER 65532:65532
ENV TARN_DIR=/data
VOLUME /data
EXPOSE 7420 7421
# There is no default command, since a server beyond loopback must be given TLS and tokens, or --insecure.
ENTRYPOINT ["/usr/local/bin/tarn"]
