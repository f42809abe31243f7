# BUILD_IMAGE needs Node 24 and npm. RUNTIME_IMAGE needs only Node 24.6 or later, on PATH or in /nodejs/bin.
ARG BUILD_IMAGE=node:24-slim
ARG RUNTIME_IMAGE=gcr.io/distroless/nodejs24-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY package.json package-lock.json ./
# Of the development tools, only the bundler is needed. The lock file still decides every version.
RUN npm pkg set "dependencies.esbuild=$(node -p 'require("./package.json").devDependencies.esbuild')" \
 && npm pkg delete devDependencies \
 && npm ci --ignore-scripts --no-audit --no-fund
COPY . .
# The bundle needs no node_modules. The other entry points are not used in a container.
RUN node hack/build.mjs --no-types \
 && rm -f dist/index.js dist/kubectl-volumes.js dist/test-driver.js \
 && echo '{"type":"module"}' > dist/package.json

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="volume-controllers" \
      org.opencontainers.image.description="Kubernetes' volume controllers: attach-detach, PV binder and expand"
COPY --from=build /src/dist /app
# The heap may take three quarters of the container's memory limit; the rest is for code and buffers.
ENV NODE_OPTIONS=--max-old-space-size-percentage=75 \
    NODE_ENV=production \
    PATH=/nodejs/bin:/usr/local/bin:/usr/bin:/bin
USER 65532:65532
EXPOSE 8080
# No shell stands between the runtime and the process, so SIGTERM reaches it and it hands over its Lease.
ENTRYPOINT ["node", "/app/volume-controllers.js"]
CMD ["run"]
